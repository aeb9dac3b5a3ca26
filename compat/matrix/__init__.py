"""Releases, environments, the runner, results and pins. Nothing here imports torch."""
