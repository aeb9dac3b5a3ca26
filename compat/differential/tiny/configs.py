"""Narrows a configuration. Depth, head counts and vocabulary stay, because programs depend on them."""

from collections.abc import Callable, Mapping
from typing import Any

from ..session import Session
from ..sizes import Measure, rule_for
from ..wrapping import around
from . import files

MARK = "kvcompat_tiny"

# Every width is divided by the same number where that works, so that models which must fit each other still do.
_DIVISORS = (16, 8, 4, 2)
_LEAST_HEAD_SIZE = 4
_ALREADY_SMALL = 128
_ROPE_TABLES = ("rope_scaling", "rope_parameters")
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim")
_HEAD_SIZES = ("head_dim", "d_kv", "kv_channels")
_SHORT_LIMIT = 32


def shrunk(settings: Mapping[str, Any], *, short: bool) -> dict[str, Any]:
    small = {
        name: shrunk(value, short=short) if isinstance(value, dict) and name.endswith("_config") else value
        for name, value in settings.items()
        if name != "quantization_config"
    }
    divisor = _divisor(settings)
    for name, value in settings.items():
        if type(value) is not int or value <= 0 or (rule := rule_for(name)) is None:
            continue
        if rule.measure is Measure.WIDTH and value % divisor == 0:
            small[name] = value // divisor
        elif (rule.measure is Measure.INNER_WIDTH and divisor > 1) or (rule.measure is Measure.WINDOW and short):
            small[name] = min(value, rule.size)
    for name in _ROPE_TABLES:
        if isinstance(settings.get(name), dict):
            small[name] = _shrunk_rope(settings[name], divisor)
    return _shortened(small) if short else small


def _shortened(settings: dict[str, Any]) -> dict[str, Any]:
    """Lower the length at which RoPE changes. Other limits stay, since a longer text would overrun them."""
    name = next((name for name in _ROPE_TABLES if isinstance(settings.get(name), dict)), None)
    rope = settings[name] if name else {}
    if rope.get("rope_type", rope.get("type", "default")) == "default":
        return settings
    limits = "original_max_position_embeddings", "max_position_embeddings"
    first = min((table[key] for table in (settings, rope) for key in limits if table.get(key)), default=0)
    factor = max(first // _SHORT_LIMIT, 1)

    def lowered(table: dict[str, Any]) -> dict[str, Any]:
        return table | {key: table[key] // factor for key in limits if table.get(key)}

    return lowered(settings) | {str(name): lowered(rope)}


def _first(settings: Mapping[str, Any], names: tuple[str, ...]) -> int:
    return next((settings[name] for name in names if type(settings.get(name)) is int), 0)


def _divisor(settings: Mapping[str, Any]) -> int:
    """A head must keep an even size, and so must the part of it that RoPE turns."""
    width = _first(settings, _WIDTHS)
    counts = [
        value
        for name, value in settings.items()
        if type(value) is int and value > 0 and (rule := rule_for(name)) and rule.measure is Measure.HEADS
    ]
    if width <= _ALREADY_SMALL or not counts:
        return 1
    rope = {key: value for name in _ROPE_TABLES for key, value in (settings.get(name) or {}).items()}
    sizes = [settings[name] for name in ("qk_rope_head_dim", "qk_nope_head_dim", "rotary_dim") if settings.get(name)]
    head = _first(settings, _HEAD_SIZES) or (sizes[0] if "qk_rope_head_dim" in settings else width // counts[0])
    share = {**settings, **rope}.get("partial_rotary_factor") or settings.get("rotary_pct") or 1
    sizes += [head, int(head * share), *(2 * section for section in rope.get("mrope_section", ()))]
    fitting = (d for d in _DIVISORS if head // d >= _LEAST_HEAD_SIZE and all(size % (2 * d) == 0 for size in sizes))
    return next(fitting, 1)


def _shrunk_rope(rope: Mapping[str, Any], divisor: int) -> dict[str, Any]:
    small = {name: _shrunk_rope(value, divisor) if isinstance(value, dict) else value for name, value in rope.items()}
    small |= {name: rope[name][::divisor] for name in ("long_factor", "short_factor") if name in rope}
    return small | ({"mrope_section": [n // divisor for n in rope["mrope_section"]]} if "mrope_section" in rope else {})


def install(session: Session, base: Any) -> None:
    @around(base, "get_config_dict")
    def get_config_dict(stock: Callable[..., Any], cls: Any, name: Any, **kwargs: Any) -> Any:
        settings, rest = stock(cls, files.for_reading(session, name), **kwargs)
        if settings and not settings.get(MARK):
            settings = _marked(shrunk(settings, short=session.orders.short))
        return settings, rest


def _marked(settings: dict[str, Any]) -> dict[str, Any]:
    """A part, such as CLIP's vision model, may be loaded alone."""
    parts = {name: value for name, value in settings.items() if isinstance(value, dict) and "model_type" in value}
    return settings | {name: _marked(value) for name, value in parts.items()} | {MARK: True}


def shrink_in_place(session: Session, config: Any) -> None:
    """For a configuration that the program makes in code."""
    if not hasattr(config, "to_dict") or getattr(config, MARK, False):
        return
    own = vars(config)
    for part in own.values():
        shrink_in_place(session, part)
    plain = {name: value for name, value in own.items() if not hasattr(value, "to_dict")}
    own.update(shrunk(plain, short=session.orders.short), **{MARK: True})
