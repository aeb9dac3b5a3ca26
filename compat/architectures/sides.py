"""The two sides of each step of a check: with transformers alone, and through the shims."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .. import shims
from ..testing.stock import quantized_options
from .outcomes import AbsentError, NoCacheError
from .prompts import Prompt
from .subject import Subject

_KEYWORDS = ("cache", "past_key_values", "cache_params", "state")
_ROOM = 48


class StockSide:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.model = subject, subject.model

    @property
    def keyword(self) -> str:
        if name := next((name for name in _KEYWORDS if name in self.subject.parameters), None):
            return name
        raise AbsentError("the model takes no cache")

    def new_cache(self) -> Any:
        return None

    def run(self, cache: Any, prompt: Prompt, start: int, stop: int) -> tuple[Tensor, Any]:
        """Return the logits of these tokens, and the cache to go on with."""
        ids = prompt.ids[:, start:stop]
        inputs = {self.subject.tokens_keyword: ids, **prompt.beside(ids), self.keyword: cache}
        # Where a model takes these, its documentation asks a hand-written loop to pass them.
        if start and "cache_position" in self.subject.parameters:
            inputs["cache_position"] = torch.arange(start, stop, device=ids.device)
        output = self.model(**inputs, use_cache=True)
        if getattr(output, self.keyword, None) is None and cache is None:
            # Up to 5.4 a hybrid model makes its cache only as it prepares for generate.
            places = torch.arange(stop, device=ids.device)
            prepared = self.model.prepare_inputs_for_generation(ids, cache_position=places, use_cache=True)
            if prepared.get(self.keyword) is not None:
                output = self.model(**prepared | {name: 0 for name in prepared if name.endswith("logits_to_keep")})
        if (returned := getattr(output, self.keyword, None)) is None:
            raise NoCacheError("the model returns no cache")
        return output.logits, returned

    def given(self, cache: Any) -> dict[str, Any]:
        """Return the options of `generate` that hand it this cache."""
        keyword = self.keyword
        if cache is None:
            return {}
        own_kind = {"cache_implementation": None} if self.model.generation_config.cache_implementation else {}
        return {keyword: cache, **own_kind}

    def static(self) -> dict[str, Any]:
        if not hasattr(cache_utils, "StaticCache"):
            raise AbsentError("this release has no static cache")
        return {"cache_implementation": "static"}

    def quantized(self) -> dict[str, Any]:
        return {"cache_implementation": "quantized", "cache_config": quantized_options("hqq", 8, self.model.device)}

    def reorder(self, cache: Any, rows: list[int]) -> Any:
        _method(cache, "reorder_cache")(torch.tensor(rows, device=self.model.device))
        return cache

    def reset(self, cache: Any) -> None:
        _method(cache, "reset")()

    def copy(self, cache: Any) -> Any:
        return copy.deepcopy(cache)

    def remove_last(self, cache: Any, tokens: int) -> None:
        _method(cache, "crop")(-tokens)


def _method(cache: Any, name: str) -> Any:
    if not hasattr(cache, name):
        raise AbsentError(f"the model's cache has no {name}()")
    return getattr(cache, name)


class GivenCacheSide(StockSide):
    """Stock transformers, where the caller makes the cache."""

    def new_cache(self) -> Any:
        return cache_utils.DynamicCache()


class ShimmedSide(StockSide):
    @property
    def keyword(self) -> str:
        return str(shims.cache_keyword(self.model))

    def new_cache(self) -> Any:
        return shims.cache_for(self.model)

    def run(self, cache: Any, prompt: Prompt, start: int, stop: int) -> tuple[Tensor, Any]:
        ids = prompt.ids[:, start:stop]
        inputs = {self.subject.tokens_keyword: ids, **prompt.beside(ids)}
        return shims.forward(self.model, cache, **inputs).logits, cache

    def static(self) -> dict[str, Any]:
        rows = len(self.subject.prompt.ids)
        return self.given(shims.static_cache(self.model.config, batch_size=rows, max_tokens=_ROOM))

    def quantized(self) -> dict[str, Any]:
        return self.given(shims.quantized_cache(self.model.config, bits=8, residual_length=4, group_size=16))

    def reorder(self, cache: Any, rows: list[int]) -> Any:
        shims.view(cache).reorder(rows)
        return cache

    def reset(self, cache: Any) -> None:
        shims.view(cache).reset()

    def copy(self, cache: Any) -> Any:
        return shims.dynamic_cache(cache)

    def remove_last(self, cache: Any, tokens: int) -> None:
        kv = shims.view(cache)
        kv.truncate(kv.seen_tokens - tokens)

    def keep(self, cache: Any, tokens: list[int]) -> None:
        kv = shims.view(cache)
        if not kv.attention_layers:
            raise AbsentError("no layer holds ordinary keys")
        if any(kv.stored_tokens(layer) <= tokens[-1] for layer in kv.attention_layers):
            raise AbsentError("the prompt is longer than the window")
        for layer in kv.attention_layers:
            keys, values = kv[layer]
            kv[layer] = keys[:, :, tokens], values[:, :, tokens]
