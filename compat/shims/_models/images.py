"""An image takes fewer positions than tokens in Qwen2-VL and its kin.

The model remembers the difference for the last prompt that it saw. Here each cache remembers its own.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage.states import POSITION_SHIFTS
from .traits import Traits


def has_image(inputs: dict[str, Any]) -> bool:
    return any(name.endswith("_grid_thw") and value is not None for name, value in inputs.items())


def known_shifts(cache: Any, inputs: dict[str, Any]) -> Tensor:
    if has_image(inputs):
        raise unsupported(cache, "an image that follows other tokens needs position_ids")
    if POSITION_SHIFTS not in vars(cache):
        raise unsupported(
            cache,
            "how many positions its images took is known only if forward filled it, and no image was rolled back; "
            "pass position_ids",
        )
    shifts: Tensor = getattr(cache, POSITION_SHIFTS)[0]
    return shifts


@contextmanager
def shifts_noted(model: Any, traits: Traits, cache: Any, seen: int) -> Iterator[None]:
    """Note how far the positions of this pass lag behind `seen`, the count of tokens after it."""
    found: list[Tensor] = []

    def note(rotary: Any, args: Any, kwargs: Any) -> None:
        given = (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        found.extend(value for value in given if value.ndim == 3 and not value.is_floating_point())

    with ExitStack() as stack:
        for name in traits.position_keepers:
            model.get_submodule(name).rope_deltas = None
        for part in model.modules():
            if "Rotary" in type(part).__name__:
                stack.enter_context(part.register_forward_pre_hook(note, with_kwargs=True))
        yield
    if found:
        places = found[-1][-3:]
        shifts, first = places.amax((0, 2))[:, None] + 1 - seen, seen - places.shape[2]
        indices = torch.arange(first, seen, device=places.device)
        others = indices[(places != indices + shifts).flatten(0, 1).any(0)]
        setattr(cache, POSITION_SHIFTS, (shifts, int(others[-1]) + 1 if len(others) else first))
