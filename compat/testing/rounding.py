"""How far quantization may move a value. Every bound follows from the bit width."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .reference import Pair


def step(tensor: Tensor, bits: int) -> float:
    """Return the distance between levels when one group spans the whole tensor, as in the worst case."""
    return float(tensor.max() - tensor.min()) / ((1 << bits) - 1)


def fp8_step(tensor: Tensor) -> Tensor:
    # Three bits of mantissa, and below 2**-6 of 448 the spacing stops shrinking. The scale may be twice too large.
    return tensor.abs() / 2**3 + 2 * tensor.abs().max() / 448 / 2**9


def assert_rounded(actual: Iterable[Pair], exact: Sequence[Pair], backend: str, bits: int, times: int = 1) -> None:
    """Allow the error of being quantized `times` times: half a step, and some for a zero point that is moved."""
    layers = list(actual)
    if len(layers) != len(exact):
        raise AssertionError(f"the cache has {len(layers)} layers instead of {len(exact)}")
    for index, (pair, right) in enumerate(zip(layers, exact, strict=True)):
        for found, wanted in zip(pair, right, strict=True):
            if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
                raise AssertionError(f"layer {index} holds {list(found.shape)} {found.dtype}, not {list(wanted.shape)}")
            bound = times * 0.75 * (fp8_step(wanted) if backend == "fp8" else step(wanted, bits))
            if not ((found - wanted).abs() <= bound).all():
                raise AssertionError(f"layer {index} is off by {(found - wanted).abs().max():.3f}, more than rounding")


def logit_tolerance(bits: int) -> float:
    """Keys span about 8 and logits are of order 1, so a few roundings move a logit by less than four steps."""
    return 4 * 8 / ((1 << bits) - 1)


def assert_logits_rounded(actual: Tensor, exact: Tensor, bits: int) -> None:
    torch.testing.assert_close(
        actual,
        exact,
        atol=logit_tolerance(bits),
        rtol=0,
        msg=lambda details: f"logits drift beyond rounding: {details}",
    )
