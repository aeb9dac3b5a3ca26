"""From 5.0 `rope_scaling` is another name for `rope_parameters`, which is never None and has swallowed `rope_theta`."""

import copy
from types import FrameType
from typing import Any

import torch
from transformers import PretrainedConfig, PreTrainedModel

from .._inspection.callers import reader
from .._inspection.instructions import looks_into_it
from .._inspection.written_for import knows_rope_parameters, written_for
from .._state.mode import MODE
from .._state.wrapping import wrap

_SWALLOWED = ("rope_theta", "partial_rotary_factor")


def old_rope_setting(config: Any, name: str, frame: FrameType) -> Any:
    if name not in _SWALLOWED or knows_rope_parameters(frame):
        return None
    if (setting := (vars(config).get("rope_parameters") or {}).get(name)) is not None:
        MODE.note_repair("rope-scaling", frame)
    return setting


def bring_up_to_date(config: Any) -> None:
    """Show transformers what an old configuration says now. Its constructor, or a user, may have edited that."""
    if "rope_scaling" in vars(config) and (getattr(config, "rope_theta", None) or vars(config)["rope_scaling"]):
        config.rope_parameters = copy.deepcopy(vars(config)["rope_scaling"]) or {}
        config.rope_parameters.setdefault("rope_theta", getattr(config, "rope_theta", config.default_theta))
        config.standardize_rope_params()


def _as_it_was(parameters: dict[str, Any] | None) -> dict[str, Any] | None:
    if not parameters or "rope_type" not in parameters:  # Or it has an entry for each kind of layer.
        return parameters or None
    if parameters["rope_type"] == "default" and parameters.keys() <= {"rope_type", "type", *_SWALLOWED}:
        return None
    parameters["type"] = parameters["rope_type"]
    return parameters  # Itself, so that an edit reaches the model.


def _scaling(stock: Any) -> property:
    def get(config: Any) -> Any:
        own = config.__dict__
        if torch.compiler.is_compiling():
            return own["rope_scaling"] if "rope_scaling" in own else stock.fget(config)
        if knows_rope_parameters(frame := reader()):
            return stock.fget(config)
        scaling = own["rope_scaling"] if "rope_scaling" in own else _as_it_was(stock.fget(config))
        if scaling is None and looks_into_it(frame):  # Only newer code does that without a test for None.
            return stock.fget(config)
        MODE.note_repair("rope-scaling", frame)
        return scaling

    def put(config: Any, scaling: Any) -> None:
        if written_for(type(config)).is_old_config and ("rope_parameters" not in vars(config) or _has_own(config)):
            vars(config).update(rope_scaling=scaling, rope_parameters=copy.deepcopy(scaling))
        elif knows_rope_parameters(reader()):
            stock.fset(config, scaling)
        else:
            before = vars(config).get("rope_parameters") or {}
            kept = {name: before[name] for name in _SWALLOWED if name in before}
            stock.fset(config, {**kept, **(scaling or {})} or None)

    return property(get, put)


def _get_theta(config: Any) -> Any:
    if "rope_theta" not in config.__dict__:
        raise AttributeError("rope_theta")
    return config.__dict__["rope_theta"]


def _set_theta(config: Any, theta: Any) -> None:
    vars(config)["rope_theta"] = theta
    if "rope_theta" in (parameters := vars(config).get("rope_parameters") or {}) and not knows_rope_parameters(
        reader()
    ):
        parameters["rope_theta"] = theta


def _has_own(config: Any) -> bool:
    return "rope_scaling" in vars(config)


def _construct_model(stock: Any, model: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(config, PretrainedConfig):
        bring_up_to_date(config)
    stock(model, config, *args, **kwargs)


def install() -> None:
    if hasattr(PretrainedConfig, "standardize_rope_params"):
        MODE.patch(PretrainedConfig, "rope_scaling", _scaling(PretrainedConfig.rope_scaling))
        theta = property(_get_theta, _set_theta, lambda config: vars(config).__delitem__("rope_theta"))
        MODE.patch(PretrainedConfig, "rope_theta", theta)
        wrap(PreTrainedModel, "__init__", _construct_model)
