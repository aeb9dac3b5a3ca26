"""`cache_for` and `forward`: one way to run any architecture on its cache."""
