"""Examines one call in detail, on a run of its own: its modules, its inputs, and the lines before it."""

import atexit
import inspect
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from .modules import ModuleSketches, module_errors, portable
from .results import Padding, cached_tokens
from .running import RUNNING
from .session import Partner, Session
from .trace import CallKind, Entry, Event, Fact
from .users_code import package_of, stack, users_name

_INCIDENTAL = re.compile(
    r"transformers_version|name_or_path|dtype|_token_id|^_|architectures|^use_cache$|^num_assistant"
)
_SHOWN_VALUES = 6

_lines: dict[tuple[str, str, int, str], None] = {}  # In the order in which they first ran.
_is_done = threading.Event()


def install(session: Session) -> None:
    if not session.orders.focus:
        return

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and not _is_done.is_set():
            code = frame.f_code
            _lines[users_name(code.co_filename) or "", code.co_filename, frame.f_lineno, code.co_name] = None
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        return on_line if not _is_done.is_set() and users_name(frame.f_code.co_filename) else None

    for frame in stack():
        frame.f_trace = on_call(frame)
    sys.settrace(on_call)
    threading.settrace(on_call)
    atexit.register(_tell_all_lines, session)


def _tell_all_lines(session: Session) -> None:
    """For the side that never makes the call."""
    if not _is_done.is_set():
        session.tell(Event.DETAILS, {"lines": list(_lines)})


def examine(
    session: Session, entry: Entry, module: Any, given: Mapping[str, Any], padding: Padding
) -> "Examination | None":
    if entry.fingerprint in session.orders.focus and not _is_done.is_set():
        with session.guarded("the details of a call"):
            return Examination(session, entry, module, given, padding)
    return None


class Examination:
    """Several calls may have the fingerprint, and only its partner shows whether this is the one."""

    def __init__(self, session: Session, entry: Entry, module: Any, given: Mapping[str, Any], padding: Padding) -> None:
        self._session, self._module = session, module
        self._facts = [*_facts_of_call(given), *(_facts_of_generation() if entry.step else ())]
        self._modules = ModuleSketches(module, padding.for_part) if entry.kind is CallKind.FORWARD else None
        if self._modules:
            RUNNING.observer = self

    def watch(self, stock: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        assert self._modules is not None
        self._modules.keep_input(module, args, kwargs)
        result = stock(module, *args, **kwargs)
        self._modules.keep_output(module, result)
        return result

    def stop(self) -> None:
        if RUNNING.observer is self:
            RUNNING.observer = None

    def finish(self, partner: Partner | None) -> None:
        orders, path = self._session.orders, self._session.folder / "modules.pickle"
        if (partner and partner.recorded_id not in orders.focus_ids) or _is_done.is_set():
            return
        _is_done.set()
        errors, sketches = [], self._modules.sketches if self._modules else {}
        if orders.is_old:
            path.write_bytes(pickle.dumps(sketches))
        elif path.exists():
            errors = list(module_errors(pickle.loads(path.read_bytes()), sketches))
        facts = [*(_facts_of_model(self._module) if self._module is not None else ()), *self._facts]
        content = {"lines": list(_lines), "facts": facts, "modules": errors, "overrides": _overrides(self._module)}
        self._session.tell(Event.DETAILS, content)


def _overrides(model: Any) -> list[tuple[str, str, int]]:
    """List the user's functions through which `generate` chooses the inputs of a pass."""
    names = "prepare_inputs_for_generation", "_update_model_kwargs_for_generation"
    methods = {name: inspect.unwrap(getattr(model, name, None) or print) for name in names}
    codes = {name: getattr(method, "__code__", None) for name, method in methods.items()}
    return [
        (name, code.co_filename, code.co_firstlineno)
        for name, code in codes.items()
        if code and users_name(code.co_filename)
    ]


def _facts_of_call(given: Mapping[str, Any]) -> Iterator[tuple[Fact, str, Any]]:
    if (tokens := cached_tokens(given)) is not None:
        yield Fact.CACHE, "cache", tokens
    mask = given.get("attention_mask")
    for name, value in given.items():
        if name == "position_ids" and isinstance(value, Tensor) and value.shape == getattr(mask, "shape", None):
            value = value * mask  # Releases give padding other positions.
        if (text := _describe(value)) is not None and name not in ("input_ids", "decoder_input_ids", "inputs"):
            yield Fact.ARGUMENT, name, text


def _facts_of_generation() -> Iterator[tuple[Fact, str, Any]]:
    """`generate` merges its settings from several places, so read what it has made of them."""
    frames = (frame.f_locals for frame in stack() if package_of(frame) == "transformers")
    own = next((own for own in frames if {"generation_config", "logits_processor"} <= own.keys()), {})
    if hasattr(own.get("generation_config"), "to_dict"):
        yield from ((Fact.GENERATION_SETTING, *item) for item in _flattened(own["generation_config"].to_dict()))
        steps = [*(own["logits_processor"] or ()), *(own.get("logits_warper") or ())]
        yield Fact.GENERATION_SETTING, "logits_processor", [type(step).__name__ for step in steps]


def _describe(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value if isinstance(value, (bool, int, float, str)) else None
    if value.is_floating_point():
        return f"of shape {list(value.shape)} and size {float(value.detach().float().clamp(-1e4, 1e4).norm()):.4g}"
    end = value.long().flatten()[-_SHOWN_VALUES:].tolist()
    return f"of shape {list(value.shape)}, with sum {int(value.sum())} and end {end}"


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """RoPE's settings move into a table in 5.0, and that is the one that counts, so tables come last."""
    for name, value in sorted(settings.items(), key=lambda item: isinstance(item[1], dict)):
        if isinstance(value, dict):
            yield from _flattened(value, prefix if str(name).startswith("rope_") else f"{prefix}{name}.")
        elif isinstance(value, (bool, int, float, str)) and not _INCIDENTAL.search(str(name)):
            yield f"{prefix}{name}", value


def _facts_of_model(model: Any) -> Iterator[tuple[Fact, str, Any]]:
    sums: dict[str, float] = {}
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and not tensor.is_meta:
            group = re.sub(r"(?<=\.experts)\..*", "", portable(name))  # They are one tensor from 5.0.
            sums[group] = sums.get(group, 0.0) + float(
                torch.linalg.vector_norm(tensor.detach(), 1, dtype=torch.float64)
            )
    yield from ((Fact.SUM, name, total) for name, total in sums.items())
    for name, fact in (("config", Fact.SETTING), ("generation_config", Fact.GENERATION_SETTING)):
        config: Any = getattr(model, name, None)
        if hasattr(config, "to_dict"):
            yield from ((fact, key, value) for key, value in _flattened(config.to_dict()))
    if attention := getattr(getattr(model, "config", None), "_attn_implementation", None):
        yield Fact.ATTENTION, "attention", attention
