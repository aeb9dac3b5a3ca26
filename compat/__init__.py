"""One KV-cache API for every transformers release."""

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from .shims import CacheView, UnsupportedCacheError, dynamic_cache, view

__all__ = ["CacheView", "UnsupportedCacheError", "dynamic_cache", "view"]


def __getattr__(name: str) -> object:
    # The command line runs without torch, so the shims load on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from . import shims
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        raise ModuleNotFoundError(
            f"{__name__}.{name} needs {error.name}, which is not installed", name=error.name
        ) from error
    globals()[name] = value = getattr(shims, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
