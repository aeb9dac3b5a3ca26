"""The check of sliding windows: in a layer that has one, a token beyond it has no effect, and in any other it has."""

import copy
import math
from contextlib import ExitStack
from typing import Any

from torch import nn

from ..differential.sizes import WINDOW
from .outcomes import AbsentError, InconclusiveError
from .shrinking import TEXT_TOKENS, is_never_reached, text_config, with_text_settings
from .sides import StockSide
from .subject import Subject

_LIMITED, _UNLIMITED = ("sliding_attention", "chunked_attention"), ("full_attention",)
_ROUNDING = 1e-4


def window(side: StockSide) -> float:
    subject, config = side.subject, text_config(side.subject.model.config)
    is_off = getattr(config, "use_sliding_window", None) is False
    if is_off:
        real = subject.architecture.config_class(**copy.deepcopy(subject.architecture.settings))
        if is_never_reached(text_config(real).to_dict()):
            raise AbsentError("its window is off, and as long as the longest sequence")
        subject = subject.rebuilt(with_text_settings(subject.settings, {"sliding_window": WINDOW}))
    elif WINDOW not in (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")):
        raise AbsentError("the model has no sliding window")
    layers, kinds = _layers(subject, config), getattr(config, "layer_types", None)
    is_limited = [_far_effect(subject, layers, layer) < _ROUNDING for layer in layers]
    if kinds:
        judged = (
            (found, kind) for found, kind in zip(is_limited, kinds, strict=False) if kind in _LIMITED + _UNLIMITED
        )
        is_right = all(found == (kind in _LIMITED and not is_off) for found, kind in judged)
    else:  # The configuration does not say which layers have the window.
        is_right = any(is_limited) != is_off
    return 0.0 if is_right else math.inf


def _layers(subject: Subject, config: Any) -> Any:
    lists = [
        part
        for name, part in subject.model.named_modules()
        if isinstance(part, nn.ModuleList) and len(part) == getattr(config, "num_hidden_layers", None)
        if name.endswith(("layers", ".h", "blocks")) and not any(word in name for word in ("vis", "encoder", "audio"))
    ]
    if not lists:
        raise InconclusiveError("its layers were not found")
    return lists[0]


def _far_effect(subject: Subject, layers: Any, only: Any) -> float:
    """Change a token two windows before the last, with every other layer skipped."""
    prompt = subject.prompt.rows([0, 0])
    ids, far = prompt.ids.clone(), -1 - 2 * WINDOW
    ids[1, far] = TEXT_TOKENS.start + (ids[1, far] == TEXT_TOKENS.start)
    with ExitStack() as hooks:
        for layer in layers:
            if layer is not only:
                hooks.enter_context(layer.register_forward_hook(_skipped, with_kwargs=True))
        logits = subject.uncached(prompt, ids)[:, -1]
    return subject.error(logits[0], logits[1])


def _skipped(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    given = args[0] if args else kwargs["hidden_states"]
    return (given, *output[1:]) if isinstance(output, tuple) else given
