"""For downstream maintainers: the API's history, and `range`, `scan`, `explain` and `init` on top of it."""


def __getattr__(name: str) -> object:
    from .._moved import old_submodule

    return old_submodule(__name__, name)
