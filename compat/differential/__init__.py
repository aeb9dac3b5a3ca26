"""Runs inside a user's program: records what its models compute, or compares that with a record."""
