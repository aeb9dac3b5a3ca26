"""What each command takes, and what it does."""

# The names that this path had as a single module.
from .options import OUT
from .root import app, clean, exec_, main, pin, run

__all__ = ["OUT", "app", "clean", "exec_", "main", "pin", "run"]
