"""Sketches what each module of a model is given and returns in one pass, and compares that between two releases."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor

from .locating import ModuleError
from .results import first_tensor
from .sketches import Array, distance, sketch

# Releases nest and name the same modules differently.
_NESTING = re.compile(r"(?<![^.])(model|vision_model|text_model|language_model)\.")

Sketches = dict[tuple[str, str, int], Array]  # By a module's name, its input or output, and the number of its call.


def portable(name: str) -> str:
    return _NESTING.sub("", name).replace("block_sparse_moe", "mlp")


class ModuleSketches:
    def __init__(self, model: Any, is_token: Callable[[str], Tensor | None] = lambda _: None) -> None:
        self._names = {id(part): name for name, part in model.named_modules() if name}
        self._is_token = is_token
        self._counts: Counter[tuple[str, str]] = Counter()
        self.sketches: Sketches = {}

    def keep_input(self, module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._keep(module, "input", args[0] if args else kwargs.get("hidden_states"))

    def keep_output(self, module: Any, result: Any) -> None:
        self._keep(module, "output", result)

    def _keep(self, module: Any, end: str, value: Any) -> None:
        if (name := self._names.get(id(module))) and (tensor := first_tensor(value)) is not None:
            self._counts[name, end] += 1
            self.sketches[name, end, self._counts[name, end]] = sketch(tensor, self._is_token(name))


def module_errors(old: Sketches, new: Sketches) -> Iterator[ModuleError]:
    named = {(portable(name), end, count): (name, array) for (name, end, count), array in new.items()}
    for (name, end, count), array in old.items():
        if found := named.get((portable(name), end, count)):
            yield ModuleError(found[0], end, distance(array, found[1]))
