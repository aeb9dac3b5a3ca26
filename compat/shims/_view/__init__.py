"""CacheView and its lists."""

# The names that this path had as a single module. A released pickle of a view names `view` here.
from .view import CacheView, EncoderDecoderView, view

__all__ = ["CacheView", "EncoderDecoderView", "view"]
