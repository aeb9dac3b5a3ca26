"""The check of FlashAttention-2: the same weights in float16, generating for a plain and a padded batch."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from .. import fa2
from ..suite.canary import TORCHS_KERNEL, cuda_kernel
from ..testing import stand_in, torch_kernel
from ..testing.flash import counted_calls, standing_in
from . import generating
from .outcomes import AbsentError, InconclusiveError
from .sides import StockSide
from .subject import Subject, describe_error

FLASH = "flash_attention_2"


@contextmanager
def kernel_for(device: str) -> Iterator[None]:
    """Hold a kernel for a whole run, since putting one in place visits every loaded module."""
    kernel = cuda_kernel(torch) if device == "cuda" else None
    with ExitStack() as stack:
        if kernel is None:
            stack.enter_context(standing_in(stand_in.modules()))
        elif kernel == TORCHS_KERNEL and not torch_kernel.disagreement(device):
            stack.enter_context(standing_in(stand_in.modules(torch_kernel)))
        if kernel not in (None, "none"):
            stack.enter_context(fa2.guard())
        _calls[:] = [stack.enter_context(counted_calls())]
        yield


_calls: list[list[str]] = []


@functools.lru_cache(maxsize=1)
def _in_half(subject: Subject, attention: str) -> Subject:
    def halved(inputs: dict[str, Any]) -> dict[str, Any]:
        return {name: value.half() if value.is_floating_point() else value for name, value in inputs.items()}

    prompt = replace(subject.prompt, source=halved(subject.prompt.source), image=halved(subject.prompt.image))
    # The default attention may leave out what this kernel applies, such as a soft cap.
    return subject.eager.like(model=subject.rebuilt(subject.settings, attention).model.half(), prompt=prompt)


def flash(side: StockSide, **options: Any) -> float:
    """With `options` this is the control, which is float16 with eager attention and no cache."""
    kind = type(side.model)
    if not (getattr(kind, "_supports_flash_attn", False) or getattr(kind, "_supports_flash_attn_2", False)):
        raise AbsentError("the model does not offer FlashAttention-2")
    try:
        halved = type(side)(_in_half(side.subject, "eager" if options else FLASH))
    except (ImportError, ValueError) as problem:
        raise InconclusiveError(f"it cannot be built with this kernel: {describe_error(problem)}") from problem
    _calls[0].clear()
    halved.subject.forget()
    error = generating.greedy(halved, **options)
    if not halved.subject.prompt.source and "position_ids" in halved.subject.parameters:
        halved.subject.forget()
        error = max(error, generating.padding(halved, **options))
    if not options and not _calls[0]:
        raise AbsentError("the model never calls the kernel")
    return error
