"""Wraps forwards, hooks and `generate`, so that old code is called as it expects."""
