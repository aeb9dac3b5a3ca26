"""Reads the calling code to tell whether it is old and what it expects."""
