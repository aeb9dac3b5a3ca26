"""Finds the releases on which a user's command passes, in three steps: `plan`, `run` and `summary`."""
