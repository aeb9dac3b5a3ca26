"""What each command takes, and what it does."""

# The names that this path had as a single module.
from .root import OUT, app, clean, exec_, main, pin, run

__all__ = ["OUT", "app", "clean", "exec_", "main", "pin", "run"]
