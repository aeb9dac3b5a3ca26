"""CacheView and its lists."""

# A released pickle of a view names `view` here.
from .view import view

__all__ = ["view"]
