"""One KV-cache API for every transformers release."""

import sys

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from . import fa2, legacy, testing
    from .matrix.record.requiring import UnsupportedReleaseError, UntestedReleaseWarning, require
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
    "quantized_cache",
    "replace_attention",
    "require",
    "static_cache",
    "testing",
    "view",
]


class _MovedModules:
    """Python asks this last, for a module that it has not found. It answers only for this package's old paths."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if not name.startswith(f"{__name__}.") or name == f"{__name__}._moved":
            return None
        from ._moved import spec_of

        return spec_of(name)


sys.meta_path.append(_MovedModules())


def __getattr__(name: str) -> object:
    # The command line runs without torch, so everything loads on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    is_from_matrix = name in ("UnsupportedReleaseError", "UntestedReleaseWarning", "require")
    try:
        if name in ("fa2", "legacy", "testing"):
            import_module(".shims", __name__)  # It needs torch and transformers, as all three do.
            return import_module(f".{name}", __name__)
        home = import_module(".matrix.record.requiring" if is_from_matrix else ".shims", __name__)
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
