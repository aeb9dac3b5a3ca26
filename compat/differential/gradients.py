"""Records the gradients after each backward pass."""

import threading
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from . import details
from .comparing import WHOLE
from .results import Padding, fingerprint
from .running import RUNNING, inside
from .session import Partner, Session, random_state
from .sketches import Array, as_array, project
from .trace import CallKind, Entry
from .wrapping import around

_LARGEST_WHOLE_BYTES = 20_000_000


class _Called(threading.local):
    def __init__(self) -> None:
        self.modules: WeakKeyDictionary[Any, None] = WeakKeyDictionary()


_called = _Called()


def remember(module: Any) -> None:
    """Its parameters give the gradients their names."""
    if torch.is_grad_enabled():
        _called.modules[module] = None


def install(session: Session) -> None:
    def recorded(name: str, stock: Callable[[], Any], gradients: Callable[[Any], Iterator[tuple[str, Any]]]) -> Any:
        if RUNNING.hidden or not _called.modules or torch._C._current_graph_task_id() != -1:
            return stock()
        entry, before = session.new_entry(CallKind.BACKWARD, fingerprint(name), "the backward pass"), random_state()
        examination = details.examine(session, entry, None, {}, Padding())
        with inside("hidden"):
            result = stock()
        with session.guarded("a gradient"):
            found = {name: value for name, value in gradients(result) if value is not None and value.numel()}
            partner = _settle(session, entry, found, before) if found else None
            if examination:
                examination.finish(partner)
        return result

    @around(torch.autograd, "backward")
    def backward(stock: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        leaves = [] if RUNNING.hidden or not _called.modules else list(_leaves(tensors))
        return recorded("backward", lambda: stock(tensors, *args, **kwargs), lambda _: _accumulated(leaves))

    @around(torch.autograd, "grad")
    def grad(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def named(result: Any) -> Iterator[tuple[str, Any]]:
            return ((f"input {index}", value) for index, value in enumerate(result))

        return recorded("grad", lambda: stock(*args, **kwargs), named)


def _settle(session: Session, entry: Entry, gradients: dict[str, Tensor], before: Array) -> Partner | None:
    """Where gradients agree, go on with the recorded ones, since training would magnify their rounding step by step."""
    arrays = {name: _summary(value) for name, value in gradients.items()}
    dense = {
        WHOLE + name: value for name, value in gradients.items() if value.dtype is torch.float32 and not value.is_sparse
    }
    size = sum(value.nbytes for value in dense.values())
    if session.is_recording and size <= _LARGEST_WHOLE_BYTES and session.used_bytes() < session.orders.max_bytes / 2:
        arrays |= {name: as_array(value) for name, value in dense.items()}
    partner = session.settle(entry, arrays, before)
    recorded = partner.arrays if partner and not entry.differs_in else {}
    for name in dense.keys() & recorded.keys():
        if recorded[name].shape == dense[name].shape and dense[name].is_contiguous():
            dense[name].data.copy_(torch.from_numpy(recorded[name]))
    return partner


def _leaves(tensors: Any) -> Iterator[Tensor]:
    waiting = [getattr(tensor, "grad_fn", None) for tensor in ([tensors] if isinstance(tensors, Tensor) else tensors)]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
            yield from [node.variable] if hasattr(node, "variable") else ()


def _accumulated(leaves: list[Tensor]) -> Iterator[tuple[str, Tensor | None]]:
    """What is no parameter, such as a soft prompt, is named by its shape."""
    seen = set()
    for index, module in enumerate(list(_called.modules)):
        for name, parameter in module.named_parameters():
            if id(parameter) not in seen:
                seen.add(id(parameter))
                yield f"{name} (module {index + 1})" if index else name, parameter.grad
    # On some releases gradient checkpointing makes a leaf of frozen embeddings.
    has_checkpoints = any(getattr(module, "is_gradient_checkpointing", False) for module in _called.modules)
    others = [leaf for leaf in leaves if id(leaf) not in seen]
    others = [leaf for leaf in others if isinstance(leaf, torch.nn.Parameter) or not has_checkpoints]
    yield from ((f"tensor {index + 1} of shape {list(leaf.shape)}", leaf.grad) for index, leaf in enumerate(others))


def _summary(gradient: Tensor) -> Array:
    rows = torch.atleast_2d(gradient.detach().to_dense().float()).flatten(0, -2)
    small = project(project(rows).T)
    return as_array(torch.cat([rows.norm()[None], small.sum(0) / len(small) ** 0.5]))
