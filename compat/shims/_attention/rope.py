"""Undoes a layer's RoPE, for the few steps that ask for queries or keys as they were before it."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .decoders import Rotation

_CHANGES_WITH_LENGTH = re.compile("'(dynamic|longrope|su)'")


class Rope(NamedTuple):
    """The calls of `apply_rotary_pos_emb` in one layer's pass, and what the pass knows of its positions."""

    calls: list[Rotation]
    decoder: Any
    attention: Any
    masked: Tensor | None  # The padding of the whole sequence.

    def queries(self, queries: Tensor) -> Tensor:
        call = self._call(queries)
        return _undone(call, queries, *_angles_of(call))

    def keys(self, queries: Tensor, keys: Tensor, places: Tensor, seen: int) -> Tensor:
        """`places` has each key's index in the sequence."""
        call, (rows, heads), new = self._call(queries), keys.shape[:2], queries.shape[2]
        cos, sin = _angles_of(call)
        if seen > new:
            cos, sin = self._angles_of_sequence(cos, sin, seen)
        index = torch.arange(rows, device=cos.device)[:, None, None], places.to(cos.device)
        cos, sin = (angles.expand(rows, -1, -1)[index].flatten(0, 1) for angles in (cos, sin))
        return _undone(call, keys.flatten(0, 1)[:, None], cos, sin)[:, 0].unflatten(0, (rows, heads))

    def _call(self, queries: Tensor) -> Rotation:
        if len(self.calls) == 1 and isinstance(pair := self.calls[0].result, tuple) and pair[0].ndim == 4:
            rotated = pair[0].to(queries.dtype)  # Some models rotate only the first part of each head.
            if torch.equal(rotated, queries[..., : rotated.shape[3]]):
                return self.calls[0]
        raise ValueError("this layer does not take its queries and keys from one call of apply_rotary_pos_emb")

    def _angles_of_sequence(self, cos: Tensor, sin: Tensor, seen: int) -> tuple[Tensor, Tensor]:
        """Find the rotary module, and the way of counting, that give the angles of the new tokens."""
        self._check_angles_are_fixed(seen)
        counts = [torch.arange(seen, device=cos.device)[None]]
        if self.masked is not None:
            counts.append(((~self.masked).cumsum(1) - 1).clamp(min=0).to(cos.device))
        for rotary in self._rotaries():
            for count in counts:
                angles = rotary(cos, count)
                ends = [found[:, -cos.shape[1] :] for found in angles]
                if ends[0].shape[1:] == cos.shape[1:] and all(map(_are_close, ends, (cos, sin))):
                    return angles
        raise ValueError("the positions of the stored keys are not known, since the new ones do not count the tokens")

    def _rotaries(self) -> Iterator[Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]]:
        for part in (*self.attention.children(), *self.decoder.children()):
            parameters = inspect.signature(part.forward).parameters if "Rotary" in type(part).__name__ else {}
            if "layer_type" in parameters:
                for kind in sorted(set(self.decoder.config.layer_types)):
                    yield lambda like, count, part=part, kind=kind: part(like, count, layer_type=kind)  # type: ignore[misc]
            elif "position_ids" in parameters:
                yield part
            elif "seq_len" in parameters:
                yield lambda like, count, part=part: tuple(table[count] for table in part(like, seq_len=count.shape[1]))  # type: ignore[misc]

    def _check_angles_are_fixed(self, seen: int) -> None:
        config = self.decoder.config
        settings = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
        name = "original_max_position_embeddings"
        limit = settings.get(name) or getattr(config, name, None) or getattr(config, "max_position_embeddings", 0)
        if _CHANGES_WITH_LENGTH.search(str(settings)) and seen > limit:
            raise ValueError(f"beyond {limit} tokens this model's RoPE changes, so stored keys cannot be turned back")


def _are_close(found: Tensor, wanted: Tensor) -> bool:
    return bool(((found.float() - wanted.float()).abs() <= 1e-5 + 2 * torch.finfo(wanted.dtype).eps).all())


def _angles_of(call: Rotation) -> tuple[Tensor, Tensor]:
    """Give the cosines and sines of the new tokens, as [batch or 1, tokens, width]."""
    given = dict(zip(("q", "k", "cos", "sin", "position_ids"), call.args, strict=False)) | call.kwargs
    cos, sin, positions = given["cos"], given["sin"], given.get("position_ids")
    if cos.ndim == 2 and isinstance(positions, Tensor):  # A table, in old releases.
        cos, sin = cos[positions], sin[positions]
    if cos.ndim != 3:
        raise ValueError("this layer's positions have several axes, so its RoPE cannot be undone")
    return cos, sin


def _undone(call: Rotation, tensor: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate back with the model's own function. Some kinds of RoPE also scale."""
    width, cos, sin = call.result[0].shape[3], cos.float(), sin.float()
    part, squared = tensor[..., :width].float(), cos**2 + sin**2
    angles = [cos / squared, -sin / squared]
    if call.args[2].ndim == 2:
        rows = torch.arange(cos.shape[0] * cos.shape[1], device=cos.device).view(cos.shape[:2])
        angles = [*(table.flatten(0, 1) for table in angles), rows]
    restored: Tensor = call.function(part, part[:, :0], *angles)[0]
    return torch.cat([restored.to(tensor.dtype), tensor[..., width:]], 3)
