"""Until 4.52 a model that uses sdpa turned to eager attention for a call that asked for the attention weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._callers import caller
from .._mode import MODE

_BACKEND = "_attn_implementation_internal"


def are_wanted(model: Any, inputs: dict[str, Any]) -> bool:
    return bool(inputs.get("output_attentions")) and vars(model.config).get(_BACKEND) == "sdpa"


@contextmanager
def computed_eagerly(model: Any) -> Iterator[None]:
    MODE.note_repair("sdpa-attentions", caller())
    configs = (getattr(vars(part).get("config"), "__dict__", {}) for part in model.modules())
    with_sdpa = [state for state in configs if state.get(_BACKEND) == "sdpa"]
    for state in with_sdpa:
        state[_BACKEND] = "eager"
    try:
        yield
    finally:
        for state in with_sdpa:
            state[_BACKEND] = "sdpa"
