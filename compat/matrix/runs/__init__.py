"""Runs the tests, and turns what happened into verdicts."""
