"""Imports torch once, and then becomes the Python of any environment by forking.

Each request is a socket, and a file for the output. A monitor reads the order from the socket, forks the worker,
and reports its pid and then its exit status. It kills the worker if the other end goes away.
"""

import atexit
import functools
import gc
import importlib
import importlib.util
import io
import json
import os
import runpy
import signal
import site
import socket
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

# Nothing may compute here: a child hangs if its parent has run a parallel torch operation.
PRELOADED = ("numpy", "torch", "torch._dynamo", "pytest")
# transformers imports these on every release. They seldom get new versions, so environments agree on them.
PRELOADED_IF_THERE = ("jinja2.ext", "jinja2.sandbox", "yaml")
# hqq calls torch.compile as it is imported, which loads these.
PRELOADED_FOR_HQQ = ("torch._inductor.compile_fx", "torch._dynamo.repro.after_dynamo")


def _load_sibling(name: str) -> Any:
    """This file runs as a script, and must leave no trace of kvcompat in sys.modules."""
    spec: Any = importlib.util.spec_from_file_location(name, Path(__file__).with_name(f"{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_export_list, _shared_bytecode = _load_sibling("export_list"), _load_sibling("shared_bytecode")


class _Misses:
    """Notes the packages that were looked for in vain, since the preloaded ones remember that."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if "." not in name:
            self.names.add(name)


def _providers(names: Sequence[str], search_path: list[str]) -> dict[str, str | None]:
    """Say what each name would import: a version of a distribution, a file of none, or nothing."""
    found: dict[str, str | None] = dict.fromkeys(names)
    for name in names:
        spec = PathFinder.find_spec(name, search_path)
        if spec is not None:
            places = list(spec.submodule_search_locations or [spec.origin or ""])
            entry = Path(places[0])
            found[name] = _owners(entry.parent).get(entry.name, str(entry))
    return found


@functools.cache  # A fork inherits the answer for torch's folder, whose record is long.
def _owners(folder: Path) -> dict[str, str]:
    return {
        line.partition("/")[0].partition(",")[0]: record.parent.name
        for record in folder.glob("*.dist-info/RECORD")
        for line in record.read_text(encoding="utf-8").splitlines()
    }


def _preload() -> dict[str, str | None]:
    misses = _Misses()
    sys.meta_path.append(misses)
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    optional = list(PRELOADED_IF_THERE)
    if PathFinder.find_spec("hqq"):
        optional += PRELOADED_FOR_HQQ
    for name in optional:
        with suppress(ImportError):
            importlib.import_module(name)
    sys.meta_path.remove(misses)
    if "transformers" in sys.modules or sys.modules["torch"].cuda.is_initialized():
        raise SystemExit("importing torch did more than a fork can undo")
    loaded = {name for name in sys.modules if "." not in name} - {"__main__", *sys.builtin_module_names}
    providers = _providers(sorted(loaded | misses.names), sys.path)
    for found in gc.get_objects():
        if type(found) is weakref.finalize:
            found.atexit = False  # What the preloaded modules hold is not a worker's to clean up.
    gc.freeze()
    gc.enable()
    return providers


def _become(order: dict[str, Any], standard_library: list[str]) -> None:
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.executable = str(Path(order["prefix"], "bin", "python"))
    sys.prefix = sys.exec_prefix = order["prefix"]
    site.PREFIXES[:] = [sys.prefix]
    sysconfig.get_config_vars().update(dict.fromkeys(("base", "platbase", "prefix", "exec_prefix"), sys.prefix))
    given = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path[:] = [*given, *standard_library]
    sys.path_importer_cache.clear()
    site.addsitedir(order["site_packages"])
    _shared_bytecode.share_bytecode(order["site_packages"], order["bytecode"])
    _export_list.remember_exports(order["site_packages"])
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, _first_on_path(order["arguments"]))
    sys.modules["numpy"].random.seed()


def _first_on_path(arguments: list[str]) -> str:
    return {"-c": "", "-m": str(Path.cwd())}.get(arguments[0], str(Path(arguments[0]).resolve().parent))


def _run(arguments: list[str]) -> int:
    """Do what `python ARGUMENTS` does, and return its exit status."""
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    sys.orig_argv = [sys.executable, *arguments]
    sys.argv = [arguments[0], *arguments[2:]] if arguments[0] in ("-c", "-m") else arguments
    try:
        if arguments[0] == "-m":
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        elif arguments[0] == "-c":
            exec(compile(arguments[1], "<string>", "exec"), vars(main))
        else:
            main.__file__ = str(Path(arguments[0]).absolute())
            exec(compile(Path(main.__file__).read_bytes(), main.__file__, "exec"), vars(main))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _finish(status: int) -> NoReturn:
    """End as Python does, without the second that taking torch apart costs."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    left_open = [found for found in gc.get_objects() if type(found) in (io.TextIOWrapper, io.BufferedWriter)]
    for stream in (*left_open, sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)


def _send(channel: socket.socket, **message: object) -> None:
    with suppress(OSError):
        channel.sendall(json.dumps(message).encode() + b"\n")


def _monitor(channel: socket.socket, worker: int) -> NoReturn:
    def kill_when_abandoned() -> None:
        with suppress(OSError):
            channel.recv(1)
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    _send(channel, status=os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os._exit(0)


def _serve(channel: socket.socket, output: int, providers: dict[str, str | None], stdlib: list[str]) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with channel.makefile("rb") as stream:
        order = json.loads(stream.readline())
    if worker := os.fork():
        _monitor(channel, worker)
    os.setsid()
    _become(order, stdlib)
    here = _providers(list(providers), sys.path)
    if differing := [name for name in providers if here[name] != providers[name]]:
        _send(channel, differs=differing)
        os._exit(0)
    _send(channel, pid=os.getpid())
    channel.close()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    _finish(_run(order["arguments"]))


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    standard_library = sys.path[: sys.path.index(sysconfig.get_path("purelib"))]
    providers = _preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control.sendall(b"+")
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        if not os.fork():
            try:
                control.close()
                _serve(socket.socket(fileno=descriptors[0]), descriptors[1], providers, standard_library)
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
