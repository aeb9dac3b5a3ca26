"""For downstream maintainers: the API's history, and `range`, `scan`, `explain` and `init` on top of it."""
