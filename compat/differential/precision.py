"""Runs half precision as float32, since no tolerance tells a bug from its rounding. It notes what was asked for."""

import copy
import sys
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .importing import when_imported
from .running import RUNNING
from .users_code import nearest_caller
from .wrapping import around

_CASTS = ("to", "type", "_parse_to")
_READERS = ("torch.serialization", "torch._utils", "torch.storage", "safetensors")
_READS_BYTES = ("view", "frombuffer", "from_file")


class _State(threading.local):
    default: torch.dtype | None = None  # The half precision that was made torch's default.
    is_first_attempt = False
    has_mode = False
    saved_as: str | None = None


class _WantsHalfError(BaseException):
    """Stops a load as soon as it shows its dtype. transformers must not catch it."""


_state = _State()
_wanted: WeakKeyDictionary[Any, torch.dtype] = WeakKeyDictionary()
_needs_mode = threading.Event()
# `--tiny` adds what it changes in the arguments of torch's functions.
REPLACEMENTS: list[Callable[[str, tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]] = []
REPLACED_METHODS: dict[str, Callable[..., Any]] = {"half": Tensor.float, "bfloat16": Tensor.float}


def _is_half(value: object) -> bool:
    return value is torch.float16 or value is torch.bfloat16


def _widened(value: Any) -> Any:
    return torch.float32 if _is_half(value) else value


class _Replacing(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in REPLACED_METHODS:
            return REPLACED_METHODS[name](args[0])
        if kwargs or name in _CASTS:
            if any(map(_is_half, (*args[:3], kwargs.get("dtype")))) and not _reads_a_checkpoint(name):
                args, kwargs = tuple(map(_widened, args)), {key: _widened(value) for key, value in kwargs.items()}
            for replace in REPLACEMENTS:
                args, kwargs = replace(name, args, kwargs)
        return function(*args, **kwargs)


def _reads_a_checkpoint(name: str) -> bool:
    caller = nearest_caller()
    module = str(caller.f_globals.get("__name__")) if caller else ""
    return name in _READS_BYTES or (name not in _CASTS and module.startswith(_READERS))


def watch_every_operation() -> None:
    """This slows each of torch's functions, so it waits until the program names a half precision itself."""
    _needs_mode.set()
    if not _state.has_mode:
        _state.has_mode = True
        _Replacing().__enter__()


def in_float32(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An input may have been made before the program asked for a model in half precision."""

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) and _is_half(value.dtype) else value

    if _needs_mode.is_set():
        watch_every_operation()  # In a thread that is older than the request.
    return tuple(map(widened, args)), {name: widened(value) for name, value in kwargs.items()}


def wanted_dtype(module: Any) -> str:
    return str(_wanted.get(module, torch.float32)).removeprefix("torch.")


def _note(module: Any, dtype: torch.dtype) -> None:
    _wanted.update(dict.fromkeys(module.modules(), dtype))


def note_built(model: Any) -> None:
    if _state.default is not None:
        _note(model, _state.default)


def install() -> None:
    torch.backends.cudnn.allow_tf32 = False

    @around(torch, "set_default_dtype")
    def set_default_dtype(stock: Callable[..., None], dtype: torch.dtype) -> None:
        if _is_half(dtype) and _state.is_first_attempt:
            raise _WantsHalfError(dtype)
        if not RUNNING.building:
            _state.default = dtype if _is_half(dtype) else None
        if _is_half(dtype) and not RUNNING.building:
            watch_every_operation()
        stock(_widened(dtype))

    @around(nn.Module, "to")
    def to(stock: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        dtype = next((value for value in (*args, kwargs.get("dtype")) if isinstance(value, torch.dtype)), None)
        if dtype is not None and not RUNNING.building:
            _note(module, dtype)
        if _is_half(dtype) and not RUNNING.building:
            watch_every_operation()
        return stock(module, *map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})

    for name, dtype in (("half", torch.float16), ("bfloat16", torch.bfloat16), ("float", torch.float32)):
        around(nn.Module, name)(lambda _, module, dtype=dtype: nn.Module.to(module, dtype))

    @around(torch.autocast, "__init__")
    def autocast(stock: Callable[..., None], block: Any, /, *args: Any, **kwargs: Any) -> None:
        stock(block, "cpu", enabled=False)

    @around(threading.Thread, "start")
    def start(stock: Callable[..., None], thread: Any) -> None:
        run = thread.run

        def watch_and_run() -> None:
            watch_every_operation()
            run()

        if _needs_mode.is_set():
            thread.run = watch_and_run
        stock(thread)

    when_imported("transformers.training_args", _train_in_float32)


def _train_in_float32(module: Any) -> None:
    @around(module.TrainingArguments, "__post_init__")
    def post_init(stock: Callable[..., None], arguments: Any) -> None:
        vars(arguments).update(dict.fromkeys(("fp16", "bf16", "fp16_full_eval", "bf16_full_eval"), False), tf32=None)
        stock(arguments)


def install_on_models(base: Any) -> None:
    config_class = sys.modules["transformers.configuration_utils"].PretrainedConfig
    keyword = "dtype" if isinstance(getattr(config_class, "torch_dtype", None), property) else "torch_dtype"

    @around(base, "from_pretrained")
    def from_pretrained(stock: Callable[..., Any], cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only the release knows which dtype it would choose, so let it start."""
        outer, _state.is_first_attempt = _state.is_first_attempt, True
        try:
            return stock(cls, *args, **kwargs)
        except _WantsHalfError as wish:
            _state.is_first_attempt = False
            others = {name: value for name, value in kwargs.items() if name not in (keyword, "torch_dtype")}
            result = stock(cls, *args, **others, **{keyword: torch.float32})
            _note(result[0] if isinstance(result, tuple) else result, wish.args[0])
            if len(others) < len(kwargs):
                watch_every_operation()
            return result
        finally:
            _state.is_first_attempt = outer

    @around(base, "save_pretrained")
    def save_model(stock: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        _state.saved_as = wanted_dtype(model) if _is_half(_wanted.get(model)) else None
        try:
            return stock(model, *args, **kwargs)
        finally:
            _state.saved_as = None

    @around(config_class, "save_pretrained")
    def save_config(stock: Callable[..., Any], config: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A checkpoint must name the dtype that was asked for, since loading it goes by that."""
        if _state.saved_as:
            config = copy.copy(config)
            setattr(config, keyword, _state.saved_as)
        return stock(config, *args, **kwargs)
