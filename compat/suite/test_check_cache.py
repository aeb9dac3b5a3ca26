"""`check_cache` on correct caches, on the popular wrong fixes, and on a bug for each of its checks."""

import re

import pytest
import torch
from transformers.cache_utils import DynamicCache

from .. import ListCache, quantized_cache, view
from ..testing import check_cache, tiny_model
from ..testing.rounding import logit_tolerance
from .needs import absent_unless, need_backend

pytestmark = pytest.mark.feature("check-cache")


def failed_checks(factory, **options):
    try:
        check_cache(factory, **options)
    except AssertionError as error:
        return set(re.findall(r"^  ([\w ]+): ", str(error), re.MULTILINE))
    return set()


@pytest.mark.parametrize("factory", [DynamicCache, ListCache])
def test_sound_caches_pass(factory):
    assert failed_checks(factory) == set()


def test_a_lossy_cache_passes_within_its_tolerance():
    need_backend("hqq")
    model = tiny_model("mistral")

    def factory():
        return quantized_cache(model.config, bits=8, group_size=16, residual_length=4)

    assert failed_checks(factory, model=model, tolerance=logit_tolerance(8)) == set()
    assert "greedy" in failed_checks(factory, model=model)


def test_a_read_only_key_cache_property():
    class ReadOnly(DynamicCache):
        key_cache = property(lambda self: [keys for keys, _ in view(self)])

    class OnDemand(DynamicCache):
        def __getattr__(self, name):
            return ReadOnly.key_cache.fget(self) if name == "key_cache" else object.__getattribute__(self, name)

    absent_unless("layers" in vars(DynamicCache()), "cache that such a property could be added to")
    assert failed_checks(ReadOnly) == {"writes to key_cache"}
    assert hasattr(DynamicCache, "key_cache") or failed_checks(OnDemand) == {"writes to key_cache"}


class PlainLists(DynamicCache):
    key_cache = value_cache = None  # 4.54-4.55 have properties of these names.

    def __init__(self):
        super().__init__()
        self.key_cache, self.value_cache = [], []


class PlainListsInUse(PlainLists):
    def update(self, keys, values, layer, *args, **kwargs):
        for entries, new in ((self.key_cache, keys), (self.value_cache, values)):
            entries[layer : layer + 1] = [torch.cat([*entries[layer : layer + 1], new], 2)]
        return self.key_cache[layer], self.value_cache[layer]

    def get_seq_length(self, layer_idx=0, *args):
        return self.key_cache[layer_idx].shape[2] if layer_idx < len(self.key_cache) else 0

    def get_mask_sizes(self, query, layer_idx=0):
        return self.get_seq_length() + (query if isinstance(query, int) else len(query)), 0


def test_plain_lists_in_a_subclass():
    absent_unless("layers" in vars(DynamicCache()), "cache that ignores such lists")
    assert failed_checks(PlainListsInUse) & {"greedy", "beams"} == {"beams"}
    assert failed_checks(PlainLists) == {"writes to key_cache", "writes to value_cache"}


class IgnoresBeams(ListCache):
    def reorder_cache(self, beam_idx):
        pass


class ReversesChunks(ListCache):
    def update(self, keys, values, layer, cache_kwargs=None):
        return super().update(keys, values.flip(2) if layer < len(self) else values, layer)


class Forgets(ListCache):
    def update(self, keys, values, layer, cache_kwargs=None):
        keys, values = super().update(keys, values, layer)
        return keys, values.roll(1, 2) if values.shape[2] == 14 else values


@pytest.mark.parametrize(
    ("factory", "failed"),
    [
        (IgnoresBeams, {"beams"}),
        (ReversesChunks, {"continuation", "second call"}),
        (Forgets, {"greedy", "padding", "beams", "second call"}),
    ],
)
def test_each_check_finds_its_bug(factory, failed):
    assert failed_checks(factory) == failed


def test_no_tolerance_hides_rows_that_stay():
    assert failed_checks(IgnoresBeams, tolerance=100) == {"beams"}


def test_bad_arguments():
    with pytest.raises(ValueError, match="training mode"):
        check_cache(DynamicCache, model=tiny_model().train())
    cache = DynamicCache()
    with pytest.raises(TypeError, match="factory must be a class or a function"):
        check_cache(cache)
    with pytest.raises(TypeError, match="must return a transformers Cache"):
        check_cache(list)
    with pytest.raises(ValueError, match="a new cache each time"):
        check_cache(lambda: cache)
