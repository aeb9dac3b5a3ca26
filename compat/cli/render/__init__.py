"""Turns results into text, Markdown and HTML."""
