"""Makes CUDA mean the CPU."""

import contextlib
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .. import precision
from ..users_code import nearest_caller, users_name
from ..wrapping import around

_MEMORY = 80 << 30
_DO_NOTHING = (
    *("synchronize", "empty_cache", "ipc_collect", "set_device", "current_device", "reset_peak_memory_stats"),
    *("reset_max_memory_allocated", "memory_allocated", "max_memory_allocated", "memory_reserved"),
    "max_memory_reserved",
)
_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "get_device_name": "CPU",
    "get_device_capability": (8, 0),
    "get_device_properties": SimpleNamespace(name="CPU", major=8, minor=0, total_memory=_MEMORY),
    "mem_get_info": (_MEMORY, _MEMORY),
}


class _Idle(contextlib.nullcontext[None]):
    """An event, a stream, or a block that chooses a device."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __getattr__(self, name: str) -> Callable[..., float]:
        return lambda *args, **kwargs: 1.0  # Programs divide by an elapsed time.


def on_cpu(device: Any) -> Any:
    is_cuda = type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda"))
    return torch.device("cpu") if is_cuda else device


def _arguments_on_cpu(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if "device" in kwargs or "pin_memory" in kwargs:
        kwargs = {
            key: on_cpu(value) if key == "device" else value for key, value in kwargs.items() if key != "pin_memory"
        }
    return tuple(map(on_cpu, args)) if name in ("to", "_parse_to") else args, kwargs


def _answer_the_user(name: str, answer: Any) -> None:
    """Other libraries get the truth, or they would load their kernels."""

    @around(torch.cuda, name)
    def ask(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        caller = nearest_caller()
        return answer if caller and users_name(caller.f_code.co_filename) else stock(*args, **kwargs)


class _FlashAttnImporter:
    """The stand-in comes with transformers, which the program may import only later."""

    @classmethod
    def find_spec(cls, name: str, *_: Any) -> ModuleSpec | None:
        is_early = name == "flash_attn" and "transformers" not in sys.modules
        return ModuleSpec(name, cls, is_package=True) if is_early else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        import_module("transformers")
        return sys.modules[spec.name]

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        pass


def install() -> None:
    precision.REPLACEMENTS.append(_arguments_on_cpu)
    precision.REPLACED_METHODS.update(dict.fromkeys(("cuda", "pin_memory"), lambda tensor: tensor))
    precision.watch_every_operation()
    sys.meta_path.insert(0, _FlashAttnImporter)
    for name in _DO_NOTHING:
        setattr(torch.cuda, name, lambda *args, **kwargs: 0)
    for name in ("Event", "Stream", "stream", "current_stream", "device"):
        setattr(torch.cuda, name, _Idle)
    for name, answer in _ANSWERS.items():
        _answer_the_user(name, answer)
    around(import_module("torch.utils._device").DeviceContext, "__init__")(
        lambda stock, context, device: stock(context, on_cpu(device))
    )
