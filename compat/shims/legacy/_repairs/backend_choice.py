"""Up to 4.53 a model chose its attention by overriding class methods, which later releases never call."""

from collections.abc import Callable
from typing import Any

from transformers import PreTrainedModel

from .._inspection.callers import is_old_module
from .._inspection.restoring import restore_if_needed
from .._inspection.written_for import note_repair
from .._state.wrapping import wrap

_CHANGE = "backend-choice"
_FOR_ANY = "_autoset_attn_implementation"
_FOR_ONE = {"sdpa": "_check_and_enable_sdpa", "flash_attention_2": "_check_and_enable_flash_attn_2"}


def _overrides(cls: type, name: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__ if is_old_module(base.__module__))


def _choose(stock: Callable[..., Any], model: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
    cls, config, requested = type(model), model.config, attn_implementation
    if not kwargs.get("is_init_check"):
        return stock(model, requested, *args, **kwargs)
    if _overrides(cls, _FOR_ANY):
        note_repair(_CHANGE, cls)
        requested = getattr(cls, _FOR_ANY)(config)._attn_implementation
    chosen = stock(model, requested, *args, **kwargs)
    if chosen not in _FOR_ONE or not _overrides(cls, _FOR_ONE[chosen]):
        return chosen
    note_repair(_CHANGE, cls)
    config._attn_implementation_internal = chosen if requested else "eager"
    return getattr(cls, _FOR_ONE[chosen])(config, hard_check_only=requested == "sdpa")._attn_implementation


def _checked_by_the_release(cls: type, config: Any, *args: Any, **kwargs: Any) -> Any:
    return config


def _enable_sdpa(cls: Any, config: Any, hard_check_only: bool = False) -> Any:
    if cls._supports_sdpa and not hard_check_only:
        config._attn_implementation_internal = "sdpa"
    return config


def install() -> None:
    if not hasattr(PreTrainedModel, _FOR_ANY):
        wrap(PreTrainedModel, "_check_and_adjust_attn_implementation", _choose)
        bases: dict[str, Any] = dict.fromkeys((_FOR_ANY, *_FOR_ONE.values()), classmethod(_checked_by_the_release))
        bases[_FOR_ONE["sdpa"]] = classmethod(_enable_sdpa)
        restore_if_needed(PreTrainedModel, _CHANGE, **bases)
