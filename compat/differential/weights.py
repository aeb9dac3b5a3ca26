"""Gives each model that the program builds the weights that it had on the old side.

The same seed would not do, since releases draw weights in another order. Nor would a seed for each name, since they
rename and fuse them.
"""

import copy
import uuid
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from . import calls, precision
from .comparing import RANDOM_STATE
from .results import fingerprint
from .running import RUNNING, inside
from .session import Session, random_state, set_random_state
from .sketches import Array
from .trace import CallKind, Entry, Event
from .wrapping import around, on_each_subclass

# The parts that a constructor has loaded from a checkpoint, each with a checksum of what it then held.
_loaded: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def install(session: Session, base: Any, shrink: Callable[[Session, Any], None] | None) -> None:
    def construct(stock: Callable[..., None], model: Any, /, *args: Any, **kwargs: Any) -> None:
        before, is_outermost = random_state(), not RUNNING.building
        if shrink and is_outermost:
            shrink(session, args[0] if args else kwargs.get("config"))
        with inside("building", "hidden"):
            stock(model, *args, **kwargs)
        if is_outermost:
            precision.note_built(model)
            _share(session, model, before, only=None)

    def wrap_constructor(cls: Any) -> None:
        if "__init__" in vars(cls):
            around(cls, "__init__")(construct)

    on_each_subclass(base, wrap_constructor)

    @around(base, "from_pretrained")
    def from_pretrained(stock: Callable[..., Any], cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if RUNNING.building and "state_dict" in kwargs:  # Weights are being converted.
            return stock(cls, *args, **kwargs)
        before, wants_info = random_state(), kwargs.pop("output_loading_info", False)
        with inside("building", "hidden"):
            model, info = stock(cls, *args, output_loading_info=True, **kwargs)
        # Only what was drawn at random, such as a new head. Copying the rest would hide a bug of loading.
        _share(session, model, before, only=set(info["missing_keys"]) | _names(info.get("mismatched_keys", ())))
        if RUNNING.building:
            _loaded[model] = _checksum(model)
        return (model, info) if wants_info else model


def _checksum(model: Any) -> float:
    return sum(float(weight.detach().sum()) for weight in model.parameters() if not weight.is_meta)


def _names(mismatched: Any) -> set[str]:
    return {item if isinstance(item, str) else item[0] for item in mismatched}


def _share(session: Session, model: Any, before: Array, only: Collection[str] | None) -> None:
    name = type(model).__name__
    with session.guarded(f"the weights of {name}"), session.lock:
        calls.wrap_methods(session, model)
        entry = session.new_entry(CallKind.WEIGHTS, fingerprint("weights", model.config.model_type, only is None), name)
        entry.is_optional, entry.random_state = True, fingerprint(before.tobytes())
        state = {key: value for key, value in model.state_dict().items() if not value.is_meta}
        drawn = {key: value for key, value in state.items() if only is None or _is_among(key, only)}
        if session.is_recording:
            parts = ((prefix, part) for prefix, part in model.named_modules() if prefix and part in _loaded)
            entry.loaded_parts = [f"{prefix}." for prefix, part in parts if _loaded[part] == _checksum(part)]
            _save(session, entry, _outside(drawn, entry.loaded_parts))
        elif (recorded := _recorded_build(session, entry)) is not None:
            path, drawn = session.folder / recorded.weights_file, _outside(drawn, recorded.loaded_parts)
            _restore(session, model, path, drawn, is_whole=only is None)
            set_random_state(session.load(recorded)[RANDOM_STATE])
        elif drawn:
            session.tell(Event.UNMATCHED_WEIGHTS, f"the old side built no {name}")


def _outside(state: dict[str, Any], parts: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if not name.startswith(tuple(parts))}


def _is_among(key: str, names: Collection[str]) -> bool:
    """Loading may name a key without the prefix of the base model."""
    return key in names or key.partition(".")[2] in names


def _save(session: Session, entry: Entry, state: dict[str, Any]) -> None:
    if session.has_room(sum(value.nbytes for value in state.values())):
        entry.weights_file = f"{uuid.uuid4().hex}.pt"
        torch.serialization.save(state, session.folder / entry.weights_file)
        session.store(entry, {RANDOM_STATE: random_state()})


def _recorded_build(session: Session, entry: Entry) -> Entry | None:
    """Workers may build their models in any order, and more of them than before."""
    trace, run = session.trace, session.orders.run
    unclaimed = set(trace.candidates(run, entry.fingerprint))

    def unlikeness(found: tuple[int, Entry]) -> tuple[bool, ...]:
        recorded_id, other = found
        is_other = other.name != entry.name, other.test != entry.test, other.random_state != entry.random_state
        return (recorded_id not in unclaimed and any(is_other), *is_other, recorded_id not in unclaimed)

    in_turn = [(recorded_id, trace.entry(recorded_id)) for recorded_id in sorted(unclaimed)[:1]]
    is_in_turn = in_turn and not any(unlikeness(in_turn[0]))
    best = min(in_turn if is_in_turn else trace.recorded(entry.fingerprint), key=unlikeness, default=None)
    if best is None:
        return None
    trace.claim(run, entry.fingerprint, best[0])
    return best[1]


def _restore(session: Session, model: Any, path: Path, drawn: dict[str, Any], *, is_whole: bool) -> None:
    saved = torch.serialization.load(path, map_location="cpu", weights_only=True, mmap=True)
    parameters = {name for name, _ in model.named_parameters()} & drawn.keys()

    def unmatched() -> list[str]:
        return sorted(name for name in parameters if name not in saved or saved[name].shape != drawn[name].shape)

    if is_whole and unmatched():
        saved = {**saved, **_converted(model, saved)}
    with torch.no_grad():
        for name in drawn.keys() & saved.keys():
            if saved[name].shape == drawn[name].shape and not _is_set_by_the_user(model, name, saved[name]):
                drawn[name].copy_(saved[name])
    # What loading missed only on this side is a true difference.
    if is_whole and (names := unmatched()):
        session.tell(Event.UNMATCHED_WEIGHTS, f"the old side's {type(model).__name__} has no such {names[0]}")


def _is_set_by_the_user(model: Any, name: str, old: Any) -> bool:
    """A constant in the user's own module, such as an adapter's zeros, was not drawn. A release may lose it."""
    owner, homes = model, [type(model).__module__]
    for step in name.split(".")[:-1]:
        owner = getattr(owner, step, None)
        homes.append(type(owner).__module__)
    home = next(home for home in reversed(homes) if not home.startswith("torch."))
    return not home.startswith("transformers.") and old.numel() > 0 and bool((old == old.flatten()[0]).all())


def _converted(model: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Let the release convert the weights, as it does those of an old checkpoint."""
    converted: dict[str, Any] = {}
    for prefix, part in model.named_modules():
        stock: Any = next(
            (cls for cls in type(part).__mro__ if cls.__module__.startswith("transformers.models.")), None
        )
        start = f"{prefix}." if prefix else ""
        is_done = any(name.startswith(start) for name in converted)
        if stock and calls.is_model(part) and "__init__" in vars(stock) and not is_done:
            own = {name.removeprefix(start): value.clone() for name, value in saved.items() if name.startswith(start)}
            with inside("building", "hidden"):
                twin, info = stock.from_pretrained(
                    None,
                    config=copy.deepcopy(part.config),
                    state_dict=own,
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,
                )
            lost = set(info["missing_keys"]) | _names(info["mismatched_keys"])
            converted |= {start + name: value for name, value in twin.state_dict().items() if name not in lost}
    return converted
