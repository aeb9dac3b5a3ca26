"""Releases, environments, the runner, results and pins. Nothing here imports torch."""


def __getattr__(name: str) -> object:
    from .._moved import old_submodule

    return old_submodule(__name__, name)
