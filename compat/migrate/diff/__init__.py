"""`kvcompat diff`: runs a command on two releases with `differential` inside it, and explains the result."""
