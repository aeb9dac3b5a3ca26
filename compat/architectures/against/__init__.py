"""Compares a model on two releases, through a checkpoint that the earlier one saves."""
