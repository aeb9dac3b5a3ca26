import pytest
import torch

from .. import dynamic_cache, view
from ..testing.caches import random_pairs, seen_by_attention
from ..testing.models import forward, prefilled
from ..testing.oracle import TOLERANCE, assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import LAYERS

pytestmark = pytest.mark.feature("write")


def by_pair(kv, layers):
    for index, pair in enumerate(layers):
        kv[index] = pair


def by_side(kv, layers):
    for index, (keys, values) in enumerate(layers):
        kv.value_cache[index] = values
        kv.key_cache[index] = keys


def by_rebinding(kv, layers):
    kv.key_cache = [keys for keys, _ in layers]
    kv.value_cache = [values for _, values in layers]


def by_appending(kv, layers):
    for keys, values in layers:
        kv.key_cache.append(keys)
        kv.value_cache.append(values)


def by_extending(kv, layers):
    kv.value_cache.extend(values for _, values in layers)
    kv.key_cache.extend(keys for keys, _ in layers)


@pytest.mark.parametrize("write", [by_pair, by_side, by_rebinding])
@pytest.mark.parametrize("tokens", [6, 9])
def test_replacing_layers(cache, device, write, tokens):
    new = random_pairs(tokens, name="new", device=device)
    write(view(cache), new)
    assert_layers(seen_by_attention(cache, new), new)
    assert_layers(view(cache), new)
    assert view(cache).seen_tokens == cache.get_seq_length() == tokens


@pytest.mark.parametrize("write", [by_pair, by_side, by_rebinding, by_appending, by_extending])
def test_filling_an_empty_cache(sliding_model, pairs, write):
    config = type(sliding_model.config)(num_hidden_layers=LAYERS, sliding_window=None)
    for cache in (dynamic_cache(), dynamic_cache(config=config)):
        write(view(cache), pairs)
        assert_layers(seen_by_attention(cache, pairs), pairs)
        assert (len(view(cache)), view(cache).seen_tokens, cache.get_seq_length()) == (LAYERS, 6, 6)


def test_changing_a_tensor_in_place(cache, pairs):
    view(cache).value_cache[1] *= 2
    view(cache)[2][0].neg_()
    expected = [pairs[0], (pairs[1][0], pairs[1][1] * 2), (-pairs[2][0], pairs[2][1])]
    assert_layers(seen_by_attention(cache, pairs), expected)


def test_the_model_attends_to_what_was_written(model, family, ids):
    cache = prefilled(model, ids[:, :9])
    kv = view(cache)
    kv.key_cache[0] = kv.key_cache[0].flip(1)
    kv[2] = kv[2][0], -kv[2][1]
    (keys_0, values_0), middle, (keys_2, values_2) = reference_forward(family, ids[:, :9]).layers
    past = [(keys_0.flip(1), values_0), middle, (keys_2, -values_2)]
    expected = reference_forward(family, ids[:, 9:], past=past, start=9).logits
    assert (expected - uncached_logits(model, ids)[:, 9:]).abs().max() > 100 * TOLERANCE
    assert_close(forward(model, ids[:, 9:], cache)[0], expected)


def test_the_model_goes_on_from_appended_layers(model, family, ids):
    cache = dynamic_cache(config=model.config)
    by_appending(view(cache), reference_forward(family, ids[:, :9]).layers)
    assert_close(forward(model, ids[:, 9:], cache)[0], uncached_logits(model, ids)[:, 9:])


BAD_WRITES = {
    "not-a-pair": (lambda keys, values: keys, TypeError, "pair"),
    "not-a-tensor": (lambda keys, values: (keys, None), TypeError, "values must be a tensor"),
    "three-dimensions": (lambda keys, values: (keys[0], values[0]), ValueError, "must have shape"),
    "batch": (lambda keys, values: (keys[:1], values[:1]), ValueError, "must match"),
    "heads": (lambda keys, values: (keys[:, :1], values[:, :1]), ValueError, "must match"),
    "dtype": (lambda keys, values: (keys, values.double()), ValueError, "float64"),
    "device": (lambda keys, values: (keys, values.to("meta")), ValueError, "meta"),
    "lengths": (lambda keys, values: (keys[:, :, :2], values), ValueError, "disagree"),
    "shorter-values": (lambda keys, values: (keys, values[:, :, :2]), ValueError, "disagree"),
}


@pytest.mark.parametrize("case", BAD_WRITES)
def test_a_bad_write_changes_nothing(cache, pairs, case):
    spoil, error, message = BAD_WRITES[case]
    with pytest.raises(error, match=message):
        view(cache)[1] = spoil(-pairs[1][0], -pairs[1][1])
    assert_layers(seen_by_attention(cache, pairs), pairs)
    assert view(cache).seen_tokens == 6


def test_layers_cannot_be_skipped_or_removed(cache, pairs):
    kv = view(cache)
    with pytest.raises(IndexError, match="out of range"):
        kv[LAYERS + 1] = pairs[0]
    with pytest.raises(ValueError, match=r"reset\(\)"):
        kv.key_cache = []
    with pytest.raises(ValueError, match="must have shape"):
        kv.key_cache = [-pairs[0][0], -pairs[1][0], torch.zeros(3)]
    with pytest.raises(AttributeError):
        kv.keys_cache = []
    assert_layers(kv, pairs)


def test_appending_checks_the_other_side(pairs):
    kv = view(dynamic_cache())
    keys, values = pairs[0]
    kv.key_cache += [keys]
    with pytest.raises(ValueError, match="disagree"):
        kv.value_cache.append(values[:, :1])
    kv.value_cache += [values]
    assert_layers(kv, pairs[:1])
