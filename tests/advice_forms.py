"""Each form of code for which a fix is printed: the example in changes.toml, and those of migration/forms.toml."""

from pathlib import Path
from typing import NamedTuple

import tomlkit

from kvcompat.matrix.releases import Span
from kvcompat.migrate.changes.entries import Change, load_changes
from kvcompat.migrate.history.api import load_history


class Example(NamedTuple):
    change: Change
    before: str
    after: str
    fixes: int


def _examples():
    changes, timeline = load_changes(), load_history().timeline
    found = {name: Example(change, change.before, change.after, change.fixes) for name, change in changes.items()}
    for name, forms in tomlkit.loads((Path(__file__).parent / "migration/forms.toml").read_text()).unwrap().items():
        for label, form in forms.items():
            fixes = timeline.spanning([Span.parse(form["fixes"])]) if "fixes" in form else changes[name].fixes
            found[f"{name}.{label}"] = Example(changes[name], form["before"], form["after"], fixes)
    return found


EXAMPLES = _examples()
# What migration/replay.py gives each example, as the scan needs to see it.
HEADER = """\
import inspect, kvcompat, torch, transformers
from packaging.version import Version
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer, LlamaRotaryEmbedding
model, cache = transformers.LlamaForCausalLM(config), transformers.DynamicCache()
layer, rotary = model.model.layers[0], LlamaRotaryEmbedding(config)
attention = layer.self_attn
"""
