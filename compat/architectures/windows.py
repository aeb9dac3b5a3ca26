"""The check of sliding windows: in a layer that has one, a token beyond it has no effect, and in any other it has."""

import math
from contextlib import ExitStack
from typing import Any

from torch import nn

from ..differential.sizes import WINDOW
from .outcomes import AbsentError, InconclusiveError
from .shrinking import TEXT_TOKENS, is_never_reached, text_config, with_text_settings
from .sides import StockSide
from .subject import Subject

# Some releases count one token more, and some layers first mix a few neighbours. `other-releases` sees such changes.
_DISTANCES = WINDOW - 2, WINDOW + WINDOW // 2
_NEITHER, _WITHIN, _BEYOND = (False, False), (True, False), (True, True)
_EXPECTED = {
    "sliding_attention": (_WITHIN,),
    "chunked_attention": (_NEITHER, _WITHIN),
    "full_attention": (_NEITHER, _BEYOND),  # Alone, a layer that runs in a loop may have too little effect to be seen.
}
_ROUNDING = 2e-5


def window(side: StockSide) -> float:
    subject, config = side.subject, text_config(side.subject.model.config)
    is_off = getattr(config, "use_sliding_window", None) is False
    if is_off:
        if is_never_reached(text_config(subject.architecture.full_size).to_dict()):
            raise AbsentError("its window is off, and as long as the longest sequence")
        subject = subject.rebuilt(with_text_settings(subject.settings, {"sliding_window": WINDOW}))
    elif WINDOW not in (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")):
        raise AbsentError("the model has no sliding window")
    layers, kinds = _layers(subject, config), getattr(config, "layer_types", None)
    reaches = [_reach(subject, layers, layer) for layer in layers]
    if kinds:
        expected = {**_EXPECTED, "sliding_attention": (_BEYOND,)} if is_off else _EXPECTED
        judged = [reach in expected[kind] for reach, kind in zip(reaches, kinds, strict=False) if kind in expected]
        if not judged:
            raise AbsentError("none of its layers has plain attention")
        is_right = all(judged)
    elif is_off:
        is_right = _WITHIN not in reaches
    else:  # The configuration does not say which layers have the window, and at most that some do not.
        is_mixed = 0 < (getattr(config, "max_window_layers", None) or 0) < len(layers)
        has_window = _WITHIN in reaches or ("attention_chunk_size" in vars(config) and _NEITHER in reaches)
        is_right = has_window and (_BEYOND in reaches or not is_mixed)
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


def _reach(subject: Subject, layers: Any, only: Any) -> tuple[bool, ...]:
    """Tell whether a token inside the window, and one beyond it, affect the last token through this layer alone."""
    prompt = subject.prompt.rows([0, 0, 0])
    ids = prompt.ids.clone()
    for row, distance in enumerate(_DISTANCES, 1):
        ids[row, -1 - distance] = TEXT_TOKENS.start + (ids[row, -1 - distance] == TEXT_TOKENS.start)
    unused = {only}  # A layer that runs again would see twice as far.

    def skip(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        if layer in unused:
            unused.clear()
            return output
        given = args[0] if args else kwargs["hidden_states"]
        return (given, *output[1:]) if isinstance(output, tuple) else given

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(skip, with_kwargs=True))
        logits = subject.uncached(prompt, ids)[:, -1]
    return tuple(subject.error(changed, logits[0]) > _ROUNDING for changed in logits[1:])
