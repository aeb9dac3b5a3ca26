"""The error for old behaviour that cannot be restored."""

import transformers


class LegacyError(RuntimeError):
    """The old behaviour cannot be brought back correctly. The message says what to use instead."""


def refusal(what: str, instead: str, kind: type[LegacyError] = LegacyError) -> LegacyError:
    return kind(f"{what}, so kvcompat cannot fix this on transformers {transformers.__version__}. {instead}")
