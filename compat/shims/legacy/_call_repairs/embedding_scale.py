"""Until 5.3 Gemma's model multiplied every embedding by a scale, `inputs_embeds` too. Now its embedding module does."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._inspection.age import callers_are_old
from .._inspection.callers import adapter_of, caller, is_adapter, is_old, old_function
from .._state import passes
from .._state.mode import MODE, on_each_subclass

# No signature shows it, and later Gemmas have always had such a module.
_MOVED_IN = 5, 4
_EMBEDDINGS = ("GemmaTextScaledWordEmbedding", "Gemma2TextScaledWordEmbedding", "VaultGemmaTextScaledWordEmbedding")


def _embedding_in(model: Any) -> Any:
    return next((part for part in model.modules() if type(part).__name__ in _EMBEDDINGS), None)


def scaled(model: Any, embeddings: Any) -> Tensor | None:
    """For the call in which old code hands `inputs_embeds` to a stock forward."""
    if not isinstance(embeddings, Tensor) or (own := _embedding_in(model)) is None:
        return None
    if not is_old(caller()) or not callers_are_old(_MOVED_IN):
        return None
    inner = (part for part in model.modules() if isinstance(part, PreTrainedModel) and part is not model)
    if any(old_function(part.forward) and _embedding_in(part) for part in inner):
        return None  # That forward scales them, or hands them to a stock one in turn.
    MODE.note_repair("embedding-scale", caller())
    return embeddings * own.embed_scale.to(embeddings)


def _visit(cls: Any) -> None:
    if cls.__name__ not in _EMBEDDINGS or not cls.__module__.startswith("transformers.") or is_adapter(cls.forward):
        return
    stock = cls.forward

    @adapter_of(stock)
    def forward(embedding: Any, input_ids: Tensor) -> Any:
        if torch.compiler.is_compiling() or not MODE.is_on or not is_old(caller()) or not callers_are_old(_MOVED_IN):
            return stock(embedding, input_ids)
        if (running := passes.current.get()) is not None and running.owes_positions:
            return stock(embedding, input_ids)  # Through a wrapper, for a stock forward, which no longer scales.
        return torch.nn.Embedding.forward(embedding, input_ids)

    MODE.patch(cls, "forward", forward)


def install() -> None:
    on_each_subclass(torch.nn.Embedding, _visit)
