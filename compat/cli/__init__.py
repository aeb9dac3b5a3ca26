"""The command line: argument parsing and printing, nothing else."""

from .commands.root import main

__all__ = ["main"]
