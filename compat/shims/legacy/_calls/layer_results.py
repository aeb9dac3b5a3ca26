"""Until 4.53 a decoder layer returned a tuple. On today's bare tensor, `output[0]` is the batch's first row."""

import sys
from typing import Any

import torch
from torch import Tensor

from ...port._parts import BARE_SINCE
from .._inspection.age import means_the_old
from .._inspection.callers import is_old


def is_bare(module: Any, output: Any) -> bool:
    return type(output) is Tensor and type(module).__name__.endswith("DecoderLayer")


def wants_a_tuple(place: Any) -> bool:
    return means_the_old(place, BARE_SINCE, "`[0]` on a layer's result, which used to be a tuple,")


class Watched(Tensor):  # type: ignore[misc]
    """A layer's result for code whose source does not show what it is taken for."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __getitem__(self, index: Any) -> Any:
        frame = sys._getframe(1)
        is_first = type(index) is int and index == 0
        return self.plain() if is_first and is_old(frame) and wants_a_tuple(frame) else self.plain()[index]

    def plain(self) -> Tensor:
        return self.as_subclass(Tensor)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.plain().__deepcopy__(memo)
