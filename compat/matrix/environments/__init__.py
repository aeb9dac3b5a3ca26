"""Builds each release's environment with uv, over one shared torch, and starts programs in it."""

# The names that this path had as a single module.
from .environments import TEST_TOOLS, Environment, Environments, Plan

__all__ = ["TEST_TOOLS", "Environment", "Environments", "Plan"]
