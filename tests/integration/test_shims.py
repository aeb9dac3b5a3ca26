"""The suite's power to catch broken shims, and behaviour that only some releases can show."""

import shutil

import pytest

from kvcompat.matrix.record.config import PACKAGE_FOLDER


def test_a_view_that_loses_writes_fails_the_suite(sandbox):
    # The classic mistake: `key_cache` is a new list each time, so what is assigned to it vanishes.
    with (sandbox.package / "shims" / "_view" / "view.py").open("a") as module:
        module.write("\nCacheView.key_cache = CacheView.key_cache.getter(lambda self: [keys for keys, _ in self])\n")
    result = sandbox.run("4.56", "--", "test_write.py", "test_forward.py")
    assert (result["status"], result["features"]["write"], result["features"]["decode"]) == (1, "fail", "pass")
    failed = {verdict["test"] for verdict in result["verdicts"] if verdict["state"] == "fail"}
    assert "test_write.py::test_the_model_attends_to_what_was_written[llama-sdpa]" in failed


def test_the_shims_work_when_copied_into_another_package(sandbox):
    shutil.copytree(PACKAGE_FOLDER / "shims", sandbox.folder / "their_library" / "_vendored")
    program = """
        import sys, torch
        from their_library._vendored import dynamic_cache, view
        cache = dynamic_cache([(torch.zeros(1, 1, 3, 2), torch.ones(1, 1, 3, 2))])
        view(cache).truncate(2)
        print(cache.layers[0].values.sum().item(), "kvcompat" in sys.modules)
    """
    assert sandbox.python("4.54", program) == "4.0 False"


PRELUDE = """
import pytest, torch, transformers
from transformers.cache_utils import *
from kvcompat import UnsupportedCacheError, dynamic_cache, view
def tokens(count): return torch.arange(count * 1.0).view(1, 1, count, 1)
"""

SKIPPED_LAYER = """
cache = DynamicCache()
cache.update(tokens(3), tokens(3), 0)
cache.update(tokens(2), tokens(2), 2)
assert [keys.shape[2] for keys, _ in view(cache)] == [3, 0, 2]
assert [keys.shape[2] for keys, _ in view(dynamic_cache(cache))] == [3, 0, 2]
"""

PROCESSOR = """
cache = DynamicCache()
cache.cache_processor = CacheProcessor.__new__(CacheProcessor)
with pytest.raises(UnsupportedCacheError, match="keeps tokens outside the layers"):
    view(cache)
"""

SLIDING_LAYER = """
config = transformers.MistralConfig(num_hidden_layers=1, sliding_window=4)
cache = dynamic_cache([(tokens(6), tokens(6))], config=config)
kv = view(cache)
assert (kv[0][0].flatten().tolist(), kv.seen_tokens) == ([3, 4, 5], 6)
with pytest.raises(ValueError, match="left the sliding window"):
    kv.truncate(5)
with pytest.raises(ValueError, match="at most 3 tokens"):
    kv[0] = tokens(4), tokens(4)
with pytest.raises(IndexError, match="built for 1 layers"):
    kv[1] = tokens(1), tokens(1)
kv[0] = tokens(2), tokens(2)
assert (kv.seen_tokens, cache.get_seq_length()) == (6, 2)
"""

OTHER_LAYERS = """
from transformers.cache_utils import LinearAttentionLayer, StaticLayer
cache = Cache(layers=[LinearAttentionLayer(), DynamicLayer(), StaticLayer(max_cache_len=8)])
cache.update(tokens(3), tokens(3), 1)
kv = view(cache)
assert (len(kv), kv[1][0].flatten().tolist(), kv.seen_tokens) == (3, [0, 1, 2], 3)
for use in (lambda: kv[0], lambda: kv[2], kv.reset, lambda: kv.truncate(1), lambda: dynamic_cache(cache)):
    with pytest.raises(UnsupportedCacheError, match="not a dynamic attention layer"):
        use()
"""

NATIVE_RESET = """
cache = dynamic_cache([(tokens(6), tokens(6))])
view(cache)[0] = tokens(2), tokens(2)
cache.reset()
cache.update(tokens(3), tokens(3), 0)
assert view(cache).seen_tokens == 3
"""


@pytest.mark.parametrize(
    ("release", "parts"),
    [
        ("4.46.3", [SKIPPED_LAYER]),
        ("4.54.1", [SKIPPED_LAYER, PROCESSOR]),
        ("5.27.1", [SKIPPED_LAYER, SLIDING_LAYER, OTHER_LAYERS, NATIVE_RESET]),
    ],
    ids=["lists", "processor", "layers"],
)
def test_what_only_one_layout_has(sandbox, release, parts):
    assert sandbox.python(release, "".join([PRELUDE, *parts, "print(transformers.__version__)"])) == release
