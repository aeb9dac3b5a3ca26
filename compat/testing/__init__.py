"""Tiny models and independent oracles. The suite uses them; their names are not yet public."""
