"""Builds each release's environment with uv, over one shared torch, and starts programs in it."""
