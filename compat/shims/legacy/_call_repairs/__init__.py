"""Repairs that change one call's arguments or result. The wrappers in `_calls` apply them."""
