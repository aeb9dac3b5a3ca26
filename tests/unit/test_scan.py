"""What `scan` finds. A line that ends in `# crash` or `# silent` must be reported as that, and no other may be."""

import json
import re
import textwrap

import pytest
from cases import CASES, passes_on
from packaging.specifiers import SpecifierSet

from kvcompat.matrix.config import PACKAGE_FOLDER
from kvcompat.migrate.history import load_history
from kvcompat.migrate.scan.scanner import scan_paths

TIMELINE = load_history().timeline
HEADER = """\
import inspect, types, torch, transformers
from unittest import mock
from packaging import version
from transformers import Cache, DynamicCache, LlamaForCausalLM, PreTrainedModel, StaticCache
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer, apply_rotary_pos_emb
"""

PROGRAMS = {
    "inherited and own attributes": """
        class Inherits(DynamicCache):
            def length(self):
                return len(self.key_cache)  # crash
        class Deeper(Inherits):
            def crop_all(self):
                self.key_cache = [keys[:1] for keys in self.key_cache]  # crash
        class Own:
            def __init__(self):
                self.key_cache = []
            def length(self):
                return len(self.key_cache)
        def paged(kv_cache):
            key_cache, value_cache = kv_cache[0], kv_cache[1]
            return key_cache, Own().key_cache
    """,
    "a cache of unknown origin": """
        def length(past_key_values, anything, files):
            anything.get_usable_length(1)  # crash
            files.get_max_length()
            for keys, values in past_key_values:  # crash
                pass
            return past_key_values[0][0].shape[2]  # crash
    """,
    "a cache that is handed on": """
        def first(thing):
            return thing[0]  # crash
        def make():
            return DynamicCache()
        class Holder:
            def read(self):
                return self.store[0]  # crash
            def __init__(self):
                self.store = make()
        first(make())
    """,
    "tuples that the code knows of": """
        def length(past_key_values):
            if isinstance(past_key_values, Cache):
                return past_key_values.get_seq_length()
            return past_key_values[0][0].shape[2]
        def prefix(encoder):
            past_key_values = encoder().split(2)
            return past_key_values[0]
    """,
    "live guards": """
        def keys(cache: Cache):
            if hasattr(cache, "layers"):
                return cache.layers[0].keys
            return cache.key_cache[0]
        def seen(cache: Cache):
            return cache.seen_tokens if hasattr(cache, "seen_tokens") else cache.get_seq_length()
        def caught(cache: Cache):
            try:
                return cache.key_cache[0]
            except AttributeError:
                return cache.layers[0].keys
        def count(cache: Cache):
            if hasattr(cache, "_seen_tokens"):
                cache._seen_tokens = 0
        try:
            from transformers import HybridCache
        except ImportError:
            HybridCache = None
    """,
    "stale guards": """
        def evict(cache):
            if hasattr(cache, "key_cache"):  # silent
                cache.key_cache[0] = None
        def size(cache):
            return len(getattr(cache, "key_cache", ()))  # silent
        def quiet(cache):
            try:
                cache.key_cache[0] = None  # silent
            except AttributeError:
                pass
        def wrong_exception(cache):
            try:
                return cache.key_cache[0]  # crash
            except KeyError:
                return None
    """,
    "version guards": """
        from importlib.metadata import version as installed
        IS_OLD = version.parse(transformers.__version__) < version.parse("4.54.0.dev0")
        PARTS = tuple(int(part) for part in installed("transformers").split(".")[:2])
        def is_new():
            return version.parse(transformers.__version__).major >= 5
        def use(cache: DynamicCache):
            if IS_OLD:
                cache.seen_tokens
            if PARTS < (4, 56):
                cache.key_cache
            if not is_new():
                cache[0]
            if transformers.__version__.startswith("4."):
                cache.to_legacy_cache()
            if PARTS < (5, 30):
                cache.key_cache  # crash
            if transformers.__version__ < "5.3":
                cache.key_cache  # crash
    """,
    "imports": """
        from transformers.cache_utils import (
            DynamicCache,
            SinkCache,  # crash
        )
        import transformers.models.mistral.modeling_mistral as mistral
        mistral.MistralFlashAttention2  # crash
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from transformers import HybridCache
    """,
    "constructors and calls": """
        def use(config, cache: Cache, q, k, cos, sin, position_ids, model):
            StaticCache(config, 1, 8)  # crash
            StaticCache(config, 8)
            StaticCache(config=config, max_cache_len=8)
            cache.crop(0)  # silent
            cache.crop(-1)
            apply_rotary_pos_emb(q, k, cos, sin, position_ids)  # crash
            apply_rotary_pos_emb(q, k, cos, sin, 2)
            pairs = ()
            for _ in range(2):
                pairs += ((k, k),)
            model(q, past_key_values=pairs)  # crash
    """,
    "the limit": """
        def old(cache: Cache):
            return cache.get_max_length() is None  # silent
        def new(cache: Cache, fixed: StaticCache):
            return cache.get_max_length() == -1, fixed.get_max_length()
    """,
    "hooks": """
        def before(module, args, kwargs):
            kwargs["hidden_states"], kwargs["position_embeddings"]
            kwargs["cache_position"]  # crash
            return kwargs.get("past_key_value")  # silent
        def mended(module, args, kwargs):
            return kwargs.get("cache", kwargs.get("past_key_values"))
        def after(module, args, output):
            return output[0]  # silent
        def careful(module, args, output):
            return output[0] if isinstance(output, tuple) else output
        def install(model):
            for layer in model.model.layers:
                layer.register_forward_hook(after)
                layer.register_forward_hook(careful)
                layer.self_attn.register_forward_pre_hook(before, with_kwargs=True)
    """,
    "replaced forwards": """
        def forward(self, hidden_states, past_key_value=None, position_embeddings=None, **kwargs):  # silent
            self.num_heads  # crash
            if position_embeddings is None:
                self.rotary_emb(hidden_states)
            return hidden_states, None, past_key_value  # crash
        LlamaAttention.forward = forward
        class Layer(LlamaDecoderLayer):
            def forward(self, hidden_states, *args, **kwargs):
                outputs = (hidden_states,)
                return outputs  # crash
        class Current(LlamaAttention):
            def forward(self, hidden_states, cache=None, **kwargs):
                return hidden_states, None
    """,
    "monkeypatch targets": """
        from transformers import LlamaModel
        from transformers.models.llama import modeling_llama
        LlamaModel._update_causal_mask = print  # silent
        modeling_llama.LLAMA_ATTENTION_CLASSES = {}  # silent
        modeling_llama.repeat_kv = print
        mock.patch("transformers.models.llama.modeling_llama.LlamaSdpaAttention")  # crash
    """,
    "a forward for a backend's class": """
        def forward(self, hidden_states, *args, **kwargs):
            return self.num_heads  # crash
        transformers.models.llama.modeling_llama.LlamaFlashAttention2.forward = forward  # crash
    """,
    "helpers that only a guard reaches": """
        def old(cache):
            return cache.key_cache[0]
        def both(cache):
            return cache.key_cache[0]  # crash
        if transformers.__version__.startswith("4."):
            readers = old, both
        else:
            readers = both
    """,
    "a layer and its attention, replaced together": """
        def attend(self, hidden_states, past_key_value=None):
            return hidden_states, None, past_key_value
        def decode(self, hidden_states, *args, **kwargs):
            return hidden_states
        LlamaAttention.forward, LlamaDecoderLayer.forward = attend, decode
    """,
    "a guard on a cache of any name": """
        def keys(it):
            return it.layers[0].keys if hasattr(it, "layers") else it.key_cache[0]
    """,
    "a polyfill": """
        if not hasattr(DynamicCache, "get_usable_length"):
            DynamicCache.get_usable_length = lambda self, new, layer=0: self.get_seq_length(layer)
        DynamicCache().get_usable_length(1)
    """,
    "overrides": """
        class Evicting(DynamicCache):
            def update(self, keys, values, layer_idx, cache_kwargs=None):  # crash
                cache_kwargs.get("sin")  # crash
        class Guarded(DynamicCache):
            def update(self, keys, values, layer_idx, cache_kwargs=None, **kwargs):
                if cache_kwargs is not None:
                    cache_kwargs.get("sin")
        class HubForCausalLM(PreTrainedModel):  # crash
            def prepare_inputs_for_generation(self, input_ids, **kwargs): ...
            @staticmethod
            def _reorder_cache(past, beam_idx): ...
    """,
    "ignores": """
        cache = DynamicCache()
        cache.key_cache  # kvcompat: ignore
        cache.key_cache  # noqa  # KVCompat: Ignore[key-cache, other]
        cache.seen_tokens  # kvcompat: ignore[key-cache]  # crash
        cache.key_cache, "# kvcompat: ignore"  # crash
    """,
}


def marked(text):
    lines = enumerate(text.splitlines(), 1)
    return {number: found[1] for number, line in lines if (found := re.search(r"# (crash|silent)$", line))}


def reported(findings, path):
    # A line with both kinds crashes.
    ordered = sorted((found for found in findings if found["path"] == path), key=lambda found: not found["silent"])
    return {found["line"]: "silent" if found["silent"] else "crash" for found in ordered}


@pytest.fixture
def scan(project):
    def run(files, *options):
        for name, text in files.items():
            (project.matrix.parent / name).parent.mkdir(exist_ok=True)
            (project.matrix.parent / name).write_text(textwrap.dedent(text))
        return json.loads(project("scan", ".", "--json", *options).out)

    return run


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_just_the_marked_lines_are_reported(scan, body):
    text = HEADER + textwrap.dedent(body)
    assert reported(scan({"it.py": text}, "--to", "5.27")["findings"], "it.py") == marked(text)


def test_meaning_crosses_files(scan):
    files = {
        "lib/__init__.py": "",
        "lib/a_use.py": """
            from .base import *
            from lib.flags import IS_NEW
            class Mine(DynamicCache):
                def length(self):
                    return self.seen_tokens  # crash
                def guarded(self):
                    return 0 if IS_NEW else self.seen_tokens
            def update(self, *args, **kwargs):
                self[0]  # crash
        """,
        "lib/base.py": "from transformers import DynamicCache",
        "lib/flags.py": "import transformers\nIS_NEW = int(transformers.__version__[0]) > 4",
        "lib/z_patch.py": "import transformers\nfrom . import a_use\ntransformers.DynamicCache.update = a_use.update",
    }
    assert reported(scan(files, "--to", "5.27")["findings"], "lib/a_use.py") == marked(files["lib/a_use.py"])


@pytest.mark.parametrize(("model", "first_failure"), [("Llama", "4.38"), ("Mistral", "4.42"), ("Mixtral", "4.48")])
def test_a_change_comes_to_each_model_in_its_own_release(scan, model, first_failure):
    home = f"transformers.models.{model.lower()}.modeling_{model.lower()}"
    text = f"from {home} import {model}RotaryEmbedding as Rotary\ndef f(rotary: Rotary, x):\n    rotary(x, seq_len=3)"
    (finding,) = scan({"it.py": text})["findings"]
    assert finding["works_on"] == f">=4.37.0,<{first_failure}"


def test_the_target_chooses_what_is_listed_and_how_it_fails(scan):
    files = {"it.py": f"{HEADER}cache = DynamicCache()\ncache.layers\ncache.get_max_length()"}

    def listed(*options):
        return [(found["symbol"].partition(".")[2], found["silent"]) for found in scan(files, *options)["findings"]]

    assert listed() == listed("--to", "5.27") == [("get_max_length", True)]
    assert listed("--to", "4.56") == [("get_max_length", False)]
    assert listed("--to", "4.40..4.48") == [("layers", False)]


def test_what_cannot_be_resolved_is_said(scan):
    text = """
        from elsewhere import BaseCache
        from transformers import DynamicCache
        from transformers.models.zamba.modeling_zamba import ZambaAttention
        class Mine(BaseCache):
            def f(self, name):
                self.key_cache
                getattr(DynamicCache(), name)
    """
    result = scan({"it.py": text}, "--to", "5.27")
    assert (result["findings"], [doubt["line"] for doubt in result["unresolved"]]) == ([], [4, 7, 8])


# The pickle's keys are data, and nothing in the code says what will open it.
@pytest.mark.parametrize("case", sorted(CASES.keys() - {"pickled_old_cache"}))
def test_a_case_is_flagged_on_the_minors_where_it_has_stopped_working(case):
    folder, works = PACKAGE_FOLDER / "suite" / "legacy_cases", passes_on(case)
    findings = scan_paths([folder / f"{case}.py", folder / "_model.py"], TIMELINE.all).findings
    ranges = [SpecifierSet(TIMELINE.specifier(finding.works)) for finding in findings]
    later = [release for release in TIMELINE.catalog.last_patches if release >= TIMELINE.members(works)[0]]
    assert [release for release in later if all(release in found for found in ranges)] == [
        release for release in later if release in TIMELINE.members(works)
    ]
