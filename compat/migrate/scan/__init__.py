"""Finds the lines that a release breaks, by following values through the source for all releases at once."""
