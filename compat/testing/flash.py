"""`reference_kernel`: makes transformers run its own FlashAttention-2 code without a GPU."""

import ast
import functools
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from packaging.version import Version
from transformers.utils import import_utils

from ..shims._patching import rebind_everywhere, shared
from ..shims.fa2.calls import intercepted
from . import stand_in

_FLASH_MODULE = "transformers.modeling_flash_attention_utils"
_ASKS_AT_IMPORT = re.compile(r"^(if |\w+ = ).*\b(is_flash_attn\w*|flash_attn_supports\w*)\(", re.MULTILINE)


@contextmanager
def reference_kernel() -> Iterator[list[str]]:
    """Stand in for flash-attn. The list that it gives grows by the name of each function called.

    Build and run a model with `attn_implementation="flash_attention_2"` inside the block.
    """
    with shared(reference_kernel, lambda: standing_in(stand_in.modules())), counted_calls() as calls:
        yield calls


@contextmanager
def counted_calls() -> Iterator[list[str]]:
    calls: list[str] = []
    with intercepted(lambda name, args, kwargs: calls.append(name)):
        yield calls


@contextmanager
def standing_in(modules: dict[str, ModuleType]) -> Iterator[None]:
    """Have transformers take these modules for flash-attn."""
    version = Version(modules["flash_attn"].__version__)
    answers = {
        "is_flash_attn_2_available": lambda *args, **kwargs: True,
        # From 5.4 these may raise KeyError for a flash_attn that pip did not install.
        "is_flash_attn_3_available": lambda *args, **kwargs: False,
        "is_flash_attn_4_available": lambda *args, **kwargs: False,
        "is_flash_attn_greater_or_equal": lambda library_version: version >= Version(library_version),
        "is_flash_attn_greater_or_equal_2_10": lambda: True,
    }
    swaps = [(getattr(import_utils, name), answer) for name, answer in answers.items() if name in vars(import_utils)]
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "flash_attn"}
    sys.modules.update(modules)
    try:
        _switch(swaps)
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
        _switch([(answer, question) for question, answer in swaps])


def _switch(swaps: list[tuple[Any, Any]]) -> None:
    """Swap these functions, and let the modules that asked them at import ask again."""
    new = {id(old): replacement for old, replacement in swaps}
    rebind_everywhere(lambda value: new.get(id(value)))
    if flash := sys.modules.get(_FLASH_MODULE):
        # 4.54 imports flash-attn whenever this name is missing.
        vars(flash).pop("_flash_fn", None)
        # From 5.4 this table holds the functions too, and other modules hold the table.
        table = getattr(flash, "FLASH_ATTENTION_COMPATIBILITY_MATRIX", None)
        _ask_again(flash)
        rebind_everywhere(
            lambda value: flash.FLASH_ATTENTION_COMPATIBILITY_MATRIX if table and value is table else None
        )
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.") and module is not flash and any("flash_attn" in n for n in vars(module)):
            with suppress(ImportError):  # ModernBERT wants kernels that the stand-in lacks.
                _ask_again(module)


def _ask_again(module: ModuleType) -> None:
    exec(_import_time_decisions(str(module.__file__), module.__name__ == _FLASH_MODULE), vars(module))


@functools.cache
def _import_time_decisions(path: str, is_all_about_flash: bool) -> CodeType:
    """Compile the module's top-level conditions and assignments that depend on flash-attn.

    Reloading the module instead would make new model classes.
    """
    source, chosen = Path(path).read_text(encoding="utf-8"), []
    if is_all_about_flash or _ASKS_AT_IMPORT.search(source):
        lines = source.split("\n")
        chosen = [
            statement
            for statement in ast.parse(source).body
            if isinstance(statement, (ast.If, ast.Assign, ast.AnnAssign))
            and (is_all_about_flash or _ASKS_AT_IMPORT.match(lines[statement.lineno - 1]))
        ]
    return compile(ast.Module(list(chosen), []), path, "exec")
