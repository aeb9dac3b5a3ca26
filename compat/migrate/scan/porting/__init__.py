"""Chooses the edit for each kind of old code. The rules attach what these functions give."""
