"""Arranges recorded support and results for showing."""
