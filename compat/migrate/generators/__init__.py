"""Writes the files that follow from the history and the known changes. `nox -s history` runs them."""
