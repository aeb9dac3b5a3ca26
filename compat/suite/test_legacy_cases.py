"""Programs that transformers broke, under legacy mode."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from transformers import cache_utils

from .. import legacy
from .needs import absent_unless, need_class, need_family

pytestmark = pytest.mark.feature("legacy-cases")

CASES = sorted(path.stem for path in Path(__file__).with_name("legacy_cases").glob("[a-z]*.py"))

# What cannot be brought back, and the advice that its error must give.
REFUSED = {
    "cache_processor": "kvcompat.quantized_cache",
    "layer_without_position_embeddings": "Pass position_embeddings=",
    "update_causal_mask_override": "four-dimensional attention_mask",
}

# These were written for a later release than the oldest.
NEEDS = {
    "cache_processor": lambda: need_class("CacheLayerMixin"),
    "crop_zero": lambda: absent_unless(hasattr(cache_utils.DynamicCache, "crop"), "crop"),
    "custom_layer_abstract_methods": lambda: need_class("QuantizedLayer"),
    "hybrid_cache": lambda: need_family("gemma2"),
    "pickled_old_cache": lambda: absent_unless(hasattr(cache_utils.Cache, "seen_tokens"), "_seen_tokens"),
    "quantized_cache_config": lambda: need_class("QuantizedCache"),
    "quantized_key_cache": lambda: need_class("QuantizedCache"),
    "sliding_window_cache": lambda: need_class("QuantizedCache"),
    "static_cache_batch_size_kwarg": lambda: need_class("StaticCache"),
    "static_cache_positional_ctor": lambda: need_class("StaticCache"),
}


def run(case):
    name = f"{__package__}.legacy_cases.{case}"
    sys.modules.pop(name, None)  # Its imports and class definitions are part of the case.
    importlib.import_module(name).main()


def test_all_cases_are_there():
    assert (len(CASES), {*REFUSED, *NEEDS} - {*CASES}) == (33, set())


@pytest.mark.parametrize("case", [case for case in CASES if case not in REFUSED])
def test_it_is_right(case, legacy_mode):
    NEEDS.get(case, lambda: None)()
    run(case)


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_right_where_it_was_and_otherwise_says_what_to_use(case, request):
    NEEDS.get(case, lambda: None)()
    works_on_stock = False
    with suppress(Exception):
        run(case)
        works_on_stock = True
    request.getfixturevalue("legacy_mode")
    if works_on_stock:
        run(case)
    else:
        with pytest.raises(legacy.LegacyError, match=REFUSED[case]):
            run(case)
