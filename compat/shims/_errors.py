"""Refusals that name the class and the release."""

import transformers


class UnsupportedCacheError(TypeError):
    """The shims cannot do this rightly on this kind of cache."""


def describe(cache: object) -> str:
    return f"{type(cache).__name__} on transformers {transformers.__version__}"


def unsupported(cache: object, reason: str) -> UnsupportedCacheError:
    return UnsupportedCacheError(f"{describe(cache)}: {reason}")


def unavailable(class_name: str, reason: str) -> UnsupportedCacheError:
    return UnsupportedCacheError(f"{class_name} on transformers {transformers.__version__}: {reason}")


class RollbackError(ValueError):
    """The cache no longer has the tokens that a rollback needs."""
