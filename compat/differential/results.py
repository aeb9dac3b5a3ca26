"""Reads a call's tokens, padding and results, in a form that is the same on every release."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .sketches import Array, as_array, sketch

LAST_LOGITS = "last logits"
# A result that lacks one of these is another result. Releases add and drop the other fields freely.
MAIN_FIELDS = ("logits", "loss", "last_hidden_state", "hidden_states", "attentions", "scores", "tokens")
CACHE_KEYWORDS = ("past_key_values", "past_key_value", "cache", "cache_params", "state", "mems")

_LEFT_OUT = (*CACHE_KEYWORDS, "rope_deltas", "image_hidden_states")
_TOKEN_KEYWORDS = ("decoder_input_ids", "input_ids", "inputs")
_SHOWN_TOKENS = 6


@lru_cache(maxsize=256)
def _parameters(function: Any) -> list[str]:
    found = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in found if parameter.kind is parameter.POSITIONAL_OR_KEYWORD][1:]


def by_name(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = [*_parameters(function), *map(str, range(len(args)))] if args else []
    return {**dict(zip(names, args, strict=False)), **kwargs}


def cached_tokens(given: Mapping[str, Any]) -> int | None:
    """Any object may be a cache, so this may not be known."""
    cache = next((given[name] for name in CACHE_KEYWORDS if given.get(name) is not None), None)
    if cache is None:
        return 0
    with suppress(Exception):
        return int(cache[0][0].shape[-2] if isinstance(cache, (tuple, list)) else cache.get_seq_length())
    return None


@dataclass(frozen=True)
class Padding:
    """Each mask is false at padding."""

    output: Tensor | None = None
    source: Tensor | None = None  # Of an encoder-decoder.

    @classmethod
    def of(cls, given: Mapping[str, Any], *, has_decoder: bool) -> "Padding":
        names = ("input_ids", "inputs", "inputs_embeds", "hidden_states")
        mask = _is_token(given.get("attention_mask"), *map(given.get, names))
        if not has_decoder:
            return cls(mask)
        names = ("decoder_input_ids", "decoder_inputs_embeds", "labels", "decoder_attention_mask")
        return cls(_is_token(given.get("decoder_attention_mask"), *map(given.get, names)), mask)

    def for_part(self, name: str) -> Tensor | None:
        return self.source if self.source is not None and "encoder" in name else self.output


def _is_token(mask: Any, *inputs: Any) -> Tensor | None:
    """Give the mask's part for the new tokens. A mask of anything else, such as sound, says nothing of the output."""
    tokens = next((value.shape[1] for value in inputs if isinstance(value, Tensor) and value.ndim > 1), None)
    if tokens is None or not isinstance(mask, Tensor) or mask.ndim not in (2, 4):
        return None
    if mask.ndim == 4:  # A query that may attend to nothing is padding.
        mask = (mask if mask.dtype is torch.bool else mask > -1e4).any(-1).any(1)
    is_token: Tensor = mask[:, -tokens:] != 0
    return None if is_token.all() else is_token


def fingerprint(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def describe_inputs(given: Mapping[str, Any], padding: Padding) -> tuple[str, str]:
    """Give a fingerprint and a few words. Only tokens count, since the right embeddings and masks differ by release."""
    name = next((name for name in _TOKEN_KEYWORDS if _are_tokens(given.get(name))), None)
    if name is None:
        tensors: Any = (given.get("inputs_embeds"), given.get("hidden_states"), *given.values())
        shape = next((list(value.shape[:2]) for value in tensors if _are_numbers(value)), [])
        return fingerprint(shape), f"a tensor whose shape starts with {shape}"
    ids = given[name]
    mask = padding.for_part("encoder" if name != "decoder_input_ids" else "")
    if mask is not None and ids.ndim == 2 and len(mask) == len(ids) and ids.shape[1] <= mask.shape[1]:
        ids = ids.masked_fill(~mask[:, -ids.shape[1] :].to(ids.device), -1)
    tokens = as_array(ids.long())
    more = "..., " if tokens.size > _SHOWN_TOKENS else ""
    words = f"{' x '.join(map(str, tokens.shape))} tokens [{more}{', '.join(map(str, tokens.flat[-_SHOWN_TOKENS:]))}]"
    return fingerprint(tokens.shape, tokens.tobytes()), words


def _are_tokens(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def _are_numbers(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


def first_tensor(value: Any) -> Tensor | None:
    return next((tensor for _, tensor in named_tensors(value)), None)


def named_tensors(result: Any) -> Iterator[tuple[str, Tensor]]:
    """A tuple's members have no names, and releases put caches and None among them, so they are counted."""
    fields = result if isinstance(result, (Mapping, Tensor, tuple, list)) else getattr(result, "__dict__", {})
    if isinstance(fields, Mapping):
        named = [(str(name), value) for name, value in fields.items() if name not in _LEFT_OUT]
    else:
        members = [fields] if isinstance(fields, Tensor) else fields
        values = [value for value in members if _are_numbers(value) or _is_series(value)]
        named = [(f"output {index}" if index else "output", value) for index, value in enumerate(values)]
    for name, value in named:
        if _are_numbers(value):
            yield name, value
        elif _is_series(value):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value) if _are_numbers(item))


def _is_series(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and any(map(_are_numbers, value))


def logits_of(result: Any) -> Tensor | None:
    logits = result.get("logits") if isinstance(result, Mapping) else None
    return logits if isinstance(logits, Tensor) and logits.ndim == 3 and logits.numel() else None


def last_rows(logits: Tensor, padding: Padding) -> Any:
    """Index the rows whose last position is no padding."""
    mask = padding.output
    return slice(None) if mask is None or len(mask) != len(logits) else mask[:, -1].to(logits.device)


def sketch_results(result: Any, padding: Padding, *, is_a_pass: bool, is_a_layer: bool) -> dict[str, Array]:
    """Of a pass, `generate` uses only the last logits. A layer's other results change from release to release."""
    named = list(named_tensors(result))[: 1 if is_a_layer else None]
    logits = logits_of(result)
    arrays = {}
    for name, value in named:
        mask = padding.for_part(name)
        if logits is not None and value is logits and mask is not None:  # It may have only the last ones.
            mask = mask[:, -logits.shape[1] :]
        if not (is_a_pass and value is logits):
            arrays[name] = sketch(value, mask)
    if logits is not None:
        arrays[LAST_LOGITS] = as_array(logits[last_rows(logits, padding), -1].float())
    return arrays
