"""One KV-cache API for every transformers release."""

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from . import fa2, legacy, port, testing
    from ._require import UnsupportedReleaseError, UntestedReleaseWarning, require
    from .shims import (
        AttentionStep,
        CacheView,
        ListCache,
        UnsupportedCacheError,
        cache_for,
        cache_keyword,
        compress,
        dynamic_cache,
        find_cache,
        forward,
        on_attention,
        quantized_cache,
        replace_attention,
        static_cache,
        view,
    )

__all__ = [
    "AttentionStep",
    "CacheView",
    "ListCache",
    "UnsupportedCacheError",
    "UnsupportedReleaseError",
    "UntestedReleaseWarning",
    "cache_for",
    "cache_keyword",
    "compress",
    "dynamic_cache",
    "fa2",
    "find_cache",
    "forward",
    "legacy",
    "on_attention",
    "port",
    "quantized_cache",
    "replace_attention",
    "require",
    "static_cache",
    "testing",
    "view",
]


def __getattr__(name: str) -> object:
    # The command line runs without torch, so everything loads on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    is_require = name in ("UnsupportedReleaseError", "UntestedReleaseWarning", "require")
    try:
        if name in ("fa2", "legacy", "port", "testing"):
            import_module(".shims", __name__)  # It needs torch and transformers, as they all do.
            return import_module(f".{name}", __name__)
        home = import_module("._require" if is_require else ".shims", __name__)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        raise ModuleNotFoundError(
            f"{__name__}.{name} needs {error.name}, which is not installed", name=error.name
        ) from error
    globals()[name] = value = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
