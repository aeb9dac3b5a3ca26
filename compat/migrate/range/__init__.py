"""Finds the releases on which a user's command passes."""
