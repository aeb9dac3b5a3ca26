"""From 5.0 loading builds a model on the meta device, and leaves it to `_init_weights` to fill unsaved buffers.

Older code computes RoPE tables and masks in its constructor, and would get uninitialised memory.
"""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedModel

from .._callers import is_old_module
from .._wrapping import wrap
from .._written_for import note_repair, written_for


@contextmanager
def _only_parameters_on_meta() -> Iterator[None]:
    from transformers.initialization import no_init_weights

    thread = threading.get_ident()

    def to_meta(module: Any, name: str, parameter: Any) -> Any:
        if parameter is None or parameter.is_meta or threading.get_ident() != thread:
            return None
        moved = torch.nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
        vars(moved).update(vars(parameter))
        return moved

    with torch.nn.modules.module.register_module_parameter_registration_hook(to_meta), no_init_weights():
        yield


def _init_context(stock: Any, cls: type, *args: Any, **kwargs: Any) -> list[Any]:
    contexts: list[Any] = stock(cls, *args, **kwargs)
    if not written_for(cls).is_foreign:
        return contexts
    return [_only_parameters_on_meta() if isinstance(context, torch.device) else context for context in contexts]


def _unfilled(model: Any) -> list[tuple[str, str]]:
    """List the tensors, other than parameters, that foreign parts still have on the meta device."""
    return [
        (path, name)
        for path, part in model.named_modules()
        if is_old_module(type(part).__module__)
        for name, value in (*part._buffers.items(), *vars(part).items())
        if isinstance(value, torch.Tensor) and value.is_meta and not isinstance(value, torch.nn.Parameter)
    ]


def _fill_from_a_twin(model: Any) -> None:
    """A stock model may have been given foreign parts, which nothing showed before it was built."""
    if unfilled := _unfilled(model):
        from transformers.modeling_utils import local_torch_dtype

        with local_torch_dtype(model.dtype), _only_parameters_on_meta():
            twin = dict(type(model)(copy.deepcopy(model.config)).named_modules())
        for path, name in unfilled:
            if isinstance(computed := getattr(twin.get(path), name, None), torch.Tensor):
                setattr(model.get_submodule(path), name, computed)


def _move_missing(stock: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    if not written_for(type(model)).is_foreign:
        _fill_from_a_twin(model)
    computed = {name: buffer for name, buffer in model.named_buffers(remove_duplicate=False) if not buffer.is_meta}
    stock(model, *args, **kwargs)
    for name, buffer in computed.items():
        if (moved := model.get_buffer(name)) is not buffer:
            moved.copy_(buffer.detach())
            note_repair("unsaved-buffers", type(model.get_submodule(name.rpartition(".")[0])))


def install() -> None:
    if hasattr(PreTrainedModel, "_move_missing_keys_from_meta_to_device"):
        wrap(PreTrainedModel, "get_init_context", _init_context)
        wrap(PreTrainedModel, "_move_missing_keys_from_meta_to_device", _move_missing)
