"""The caches that the shims build, and ListCache."""
