"""Keeps the paths of moved modules importing, for programs and for pickles."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A module that was split lists each of its heirs. One that became a package of the same name has no entry.
MOVED = {
    "cli.explanations": "cli.commands.explanations",
    "cli.findings": "cli.commands.findings",
    "cli.grids": "cli.render.grids",
    "cli.machines": "cli.commands.machines",
    "cli.migration": "cli.commands.migration",
    "cli.options": "cli.commands.options",
    "cli.page": "cli.render.page",
    "cli.pinning": "cli.commands.pinning",
    "cli.progress": "cli.render.progress",
    "cli.ranges": "cli.commands.ranges",
    "cli.reporting": "cli.commands.reporting",
    "cli.running": "cli.commands.running",
    "cli.summaries": "cli.render.summaries",
    "cli.terminal": "cli.render.terminal",
    "matrix.comparing": "matrix.reports.comparing",
    "matrix.config": "matrix.record.config",
    "matrix.evidence": "matrix.runs.evidence",
    "matrix.execute": "matrix.environments.execute",
    "matrix.expectations": "matrix.record.expectations",
    "matrix.extensions": "matrix.environments.extensions",
    "matrix.files": "matrix.system.files",
    "matrix.identity": "matrix.runs.identity",
    "matrix.index": "matrix.record.index",
    "matrix.installer": "matrix.environments.installer",
    "matrix.interpreters": "matrix.environments.interpreters",
    "matrix.journal": "matrix.runs.journal",
    "matrix.junit": "matrix.reports.junit",
    "matrix.launcher": "matrix.environments.launcher",
    "matrix.listing": "matrix.system.listing",
    "matrix.merging": "matrix.runs.merging",
    "matrix.pins": "matrix.record.pins",
    "matrix.pip_settings": "matrix.system.pip_settings",
    "matrix.processes": "matrix.system.processes",
    "matrix.pyproject": "matrix.record.pyproject",
    "matrix.recording": "matrix.record.recording",
    "matrix.report": "matrix.reports.report",
    "matrix.requiring": "matrix.record.requiring",
    "matrix.results": "matrix.record.results",
    "matrix.runner": "matrix.runs.runner",
    "matrix.settings": "matrix.system.settings",
    "matrix.shards": "matrix.runs.shards",
    "matrix.shared_torch": "matrix.environments.shared_torch",
    "matrix.snapshot": "matrix.record.snapshot",
    "matrix.sources": "matrix.environments.sources",
    "matrix.store": "matrix.system.store",
    "matrix.suite_runs": "matrix.runs.suite_runs",
    "matrix.supervisor": "matrix.runs.supervisor",
    "matrix.support": "matrix.record.support",
    "matrix.tables": "matrix.system.tables",
    "matrix.verdicts": "matrix.runs.verdicts",
    "migrate.explanation": "migrate.explain.explanation",
    "migrate.ranging": "migrate.range.ranging",
    "migrate.search": "migrate.range.search",
    "migrate.segments": "migrate.range.segments",
    "migrate.tracebacks": "migrate.explain.tracebacks",
    "shims._backends": "shims._storage.quantizers",
    "shims._configs": "shims._caches.common",
    "shims._decoders": "shims._attention.decoders",
    "shims._detect": "shims._storage.detect",
    "shims._dynamic_cache": "shims._caches.dynamic",
    "shims._flash_calls": "shims.fa2.calls",
    "shims._flash_contract": "shims.fa2.contract",
    "shims._flash_faults": "shims._attention.flash_faults shims._find",
    "shims._flash_tensors": "shims.fa2.tensors",
    "shims._forward_pass": "shims._attention.forward_pass",
    "shims._generation": "shims._attention.generation",
    "shims._halves": "shims._storage.lineage",
    "shims._hooks": "shims._attention.hooks",
    "shims._layers": "shims._storage.layers",
    "shims._lineage": "shims._storage.lineage",
    "shims._list_cache": "shims._caches.list_cache",
    "shims._lists": "shims._storage.lists",
    "shims._made": "shims._caches.common",
    "shims._masks": "shims._attention.masks",
    "shims._offloaded": "shims._storage.offloaded",
    "shims._old_methods": "shims._caches.old_methods",
    "shims._padding": "shims._attention.padding shims._storage.positions",
    "shims._positions": "shims._storage.positions",
    "shims._processor": "shims._storage.processor",
    "shims._quantized": "shims._storage.quantized",
    "shims._quantized_cache": "shims._caches.quantized",
    "shims._quantized_layouts": "shims._storage.quantized_layouts",
    "shims._sides": "shims._view.sides",
    "shims._static": "shims._storage.static",
    "shims._static_cache": "shims._caches.static",
    "shims._static_layouts": "shims._storage.static_layouts",
    "shims._step": "shims._attention.step",
    "shims._subclasses": "shims._view.overrides",
    "shims._tuples": "shims._storage.tuples",
    "shims._undo": "shims._view.view",
    "shims.legacy._helpers": "shims.legacy._generation_helpers",
}

_PREFIX = f"{__package__}."


def spec_of(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _Loader()) if name.removeprefix(_PREFIX) in MOVED else None


def old_submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`: importing one module used to make its neighbours attributes too."""
    path = f"{package}.{name}"
    if not name.isidentifier() or find_spec(path) is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(path)


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        heirs = [import_module(_PREFIX + name) for name in MOVED[module.__name__.removeprefix(_PREFIX)].split()]
        if len(heirs) == 1:
            sys.modules[module.__name__] = heirs[0]  # The very module, so that patching either name patches both.
            return
        for heir in heirs:
            vars(module).update({name: value for name, value in vars(heir).items() if not name.startswith("__")})
