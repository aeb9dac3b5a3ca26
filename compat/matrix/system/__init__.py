"""Files, TOML, settings, the cache folder and processes."""
