"""Checks of a model that comes with its own config.json, from a folder or from the Hub."""
