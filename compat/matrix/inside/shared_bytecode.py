"""Compiles each installed file once for all environments. Most are the same in many releases."""

import _imp
import hashlib
import marshal
import os
import sys
import warnings
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any


def _warnings_may_raise() -> bool:
    """The compiler warns of a bad escape, and where that is an error, an import must fail as it would alone."""
    raised = [category for action, _, category, *_ in warnings.filters if action == "error"]
    return any(issubclass(warning, category) for category in raised for warning in (SyntaxWarning, DeprecationWarning))


def share_bytecode(site_packages: str, folder: str) -> None:
    """Python asks for this only where a file has no bytecode of its own yet."""
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(data) is bytes and not kwargs and not sys.flags.optimize and not _warnings_may_raise()
        if not is_plain or not str(path).startswith(site_packages + os.sep):
            return compile_source(loader, data, path, *args, **kwargs)
        stored = Path(folder, hashlib.sha256(MAGIC_NUMBER + data).hexdigest())
        with suppress(OSError, EOFError, ValueError, TypeError):
            code = marshal.loads(stored.read_bytes())
            _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
            return code
        code = compile_source(loader, data, path, *args)
        with suppress(OSError):
            draft = stored.with_suffix(f".{os.getpid()}")
            draft.write_bytes(marshal.dumps(code))
            draft.replace(stored)
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment, method-assign]
