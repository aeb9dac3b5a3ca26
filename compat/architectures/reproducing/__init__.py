"""Writes short programs that show a finding with torch and transformers alone, for an upstream report."""
