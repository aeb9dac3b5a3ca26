"""From 5.0 loading builds a model on the meta device, and leaves it to `_init_weights` to fill what is not saved.

Older code computes RoPE tables and masks in its constructor, and would get uninitialised memory. So it is built on the
CPU, where weights that nothing writes to take no memory, and what the checkpoint lacks keeps the constructor's values.
"""

import copy
from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from .._inspection.callers import is_old_module, old_function
from .._inspection.written_for import note_repair, written_for
from .._state.wrapping import wrap


@dataclass
class _Loading:
    is_built_on_cpu: bool = False
    parameters: dict[str, Any] = field(default_factory=dict)  # As the constructor left them.


_loading: ContextVar[_Loading | None] = ContextVar("legacy_loading", default=None)


def _on_meta(parameter: Any) -> Any:
    return torch.nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)


def _has_old_constructor(module: Any) -> bool:
    return is_old_module(type(module).__module__) or old_function(type(module).__init__) is not None


@contextmanager
def _on_the_cpu(loading: _Loading) -> Iterator[None]:
    from transformers.initialization import no_init_weights

    def of_stock_parts(module: Any, name: str, parameter: Any) -> Any:
        """These were written for the meta device, and may fill a huge weight with zeros."""
        is_stock = type(module).__module__.startswith("transformers.models.") and not _has_old_constructor(module)
        is_wanted = is_stock and _loading.get() is loading and parameter is not None and not parameter.is_meta
        is_wanted = is_wanted and parameter.ndim > 1  # A norm is small, and old code may never initialise it.
        return _on_meta(parameter) if is_wanted and not hasattr(parameter, "_is_hf_initialized") else None

    with torch.nn.modules.module.register_module_parameter_registration_hook(of_stock_parts), no_init_weights():
        yield


def _from_pretrained(stock: Any, *args: Any, **kwargs: Any) -> Any:
    token = _loading.set(_Loading())  # A constructor may load another model.
    try:
        return stock(*args, **kwargs)
    finally:
        _loading.reset(token)


def _init_context(stock: Any, cls: type, *args: Any, **kwargs: Any) -> list[Any]:
    contexts: list[Any] = stock(cls, *args, **kwargs)
    loading, record = _loading.get(), written_for(cls)
    if loading is None or not record.is_foreign or record.initialises_guarded:
        return contexts
    loading.is_built_on_cpu = any(isinstance(context, torch.device) for context in contexts)
    return [_on_the_cpu(loading) if isinstance(context, torch.device) else context for context in contexts]


def _load(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """Show the loader the empty parameters that it expects."""
    if (loading := _loading.get()) is not None and loading.is_built_on_cpu:
        model = next(given for given in args if isinstance(given, PreTrainedModel))
        empty: dict[int, Any] = {}  # Shared parameters stay shared.
        loading.is_built_on_cpu = False
        for name, parameter in list(model.named_parameters(remove_duplicate=False)):
            if type(parameter) is torch.nn.Parameter and not parameter.is_meta:
                loading.parameters[name] = parameter
                path, _, last = name.rpartition(".")
                model.get_submodule(path)._parameters[last] = empty.setdefault(id(parameter), _on_meta(parameter))
    return stock(*args, **kwargs)


def _unfilled(model: Any, missing: Container[str]) -> list[tuple[str, str]]:
    """List the tensors that old constructors made on the meta device, and that the checkpoint does not have."""
    return [
        (path, name)
        for path, part in model.named_modules()
        if _has_old_constructor(part)
        for name, value in (*part._buffers.items(), *part._parameters.items(), *vars(part).items())
        if isinstance(value, torch.Tensor) and value.is_meta
        if not isinstance(value, torch.nn.Parameter) or f"{path}.{name}".lstrip(".") in missing
    ]


def _fill_from_a_twin(model: Any, loading: _Loading, missing: Container[str]) -> None:
    """A stock model may have been given foreign parts or constructors, which nothing showed before it was built."""
    if unfilled := _unfilled(model, missing):
        from transformers.modeling_utils import local_torch_dtype

        with local_torch_dtype(model.dtype), _on_the_cpu(loading):
            twin = dict(type(model)(copy.deepcopy(model.config)).named_modules())
        for path, name in unfilled:
            if isinstance(computed := getattr(twin.get(path), name, None), torch.nn.Parameter):
                loading.parameters[f"{path}.{name}".lstrip(".")] = computed
            elif isinstance(computed, torch.Tensor):
                setattr(model.get_submodule(path), name, computed)


def _move_missing(stock: Any, model: Any, missing_keys: Any, *args: Any, **kwargs: Any) -> None:
    loading = _loading.get() or _Loading()
    if not written_for(type(model)).is_foreign:
        _fill_from_a_twin(model, loading, set(missing_keys))
    built = {name: buffer for name, buffer in model.named_buffers(remove_duplicate=False) if not buffer.is_meta}
    built |= {name: loading.parameters[name] for name in missing_keys if name in loading.parameters}
    loading.parameters.clear()
    stock(model, missing_keys, *args, **kwargs)
    for name, tensor in built.items():
        moved = model.get_parameter_or_buffer(name)
        is_loaded = getattr(moved, "_is_hf_initialized", False)  # Under another name.
        if moved is not tensor and not is_loaded and not moved.is_meta and moved.shape == tensor.shape:
            moved.detach().copy_(tensor.detach())
            part = model.get_submodule(name.rpartition(".")[0])
            note_repair("unsaved-buffers", type(part))
            if not isinstance(moved, torch.nn.Parameter) and old_function(type(part).__init__):
                moved._is_hf_initialized = True  # The stock `_init_weights` would compute it again, without the patch.


def install() -> None:
    if hasattr(PreTrainedModel, "_move_missing_keys_from_meta_to_device"):
        wrap(PreTrainedModel, "from_pretrained", _from_pretrained)
        wrap(PreTrainedModel, "get_init_context", _init_context)
        wrap(PreTrainedModel, "_load_pretrained_model", _load)
        wrap(PreTrainedModel, "_move_missing_keys_from_meta_to_device", _move_missing)
