"""matrix.toml, results, pins and `require`. This file imports nothing, since `require` runs without filelock."""
