"""The names that the cache has had as an argument, oldest first. A test holds this equal to the shims' list."""

CACHE_KEYWORDS = ("past_key_value", "past_key_values", "cache")
