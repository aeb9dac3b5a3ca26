"""truncate, reorder and reset."""

from contextlib import nullcontext

import pytest
import torch
from transformers.cache_utils import DynamicCache

from .. import ListCache, UnsupportedCacheError, view
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import forward, generate, prefilled
from ..testing.oracle import assert_close, assert_greedy, assert_layers, uncached_logits
from ..testing.weights import token_ids


@pytest.mark.feature("truncate")
@pytest.mark.parametrize(("tokens", "left"), [(1, 1), (4, 4), (6, 6), (9, 6)])
def test_truncate(cache, pairs, tokens, left):
    view(cache).truncate(tokens)
    assert view(cache).seen_tokens == cache.get_seq_length() == left
    assert_layers(seen_by_attention(cache, pairs), select(pairs, tokens=slice(left)))


@pytest.mark.feature("truncate")
def test_truncate_to_nothing(cache):
    view(cache).truncate(0)
    assert (len(view(cache)), view(cache).seen_tokens, cache.get_seq_length()) == (0, 0, 0)


@pytest.mark.feature("truncate")
@pytest.mark.parametrize(("tokens", "error"), [(-2, ValueError), (2.0, TypeError)])
def test_truncate_refuses(cache, pairs, tokens, error):
    with pytest.raises(error, match="tokens must be"):
        view(cache).truncate(tokens)
    assert_layers(view(cache), pairs)


@pytest.mark.feature("truncate")
def test_decoding_after_rejected_tokens(model, ids, device):
    rejected = token_ids(2, 4, name="draft", device=device)
    cache = prefilled(model, torch.cat([ids[:, :7], rejected], 1))
    view(cache).truncate(7)
    assert_close(forward(model, ids[:, 7:], cache)[0], uncached_logits(model, ids)[:, 7:])


@pytest.mark.feature("truncate")
def test_a_sliding_window_rolls_back_while_it_holds_every_token(sliding_model, ids):
    cache = prefilled(sliding_model, ids[:, :3])
    view(cache).truncate(2)
    assert_close(forward(sliding_model, ids[:, 2:], cache)[0], uncached_logits(sliding_model, ids)[:, 2:])


@pytest.mark.feature("truncate")
def test_a_rollback_past_the_window_is_right_or_refused(sliding_model, ids):
    cache = prefilled(sliding_model, ids[:, :9])
    start = 7 if view(cache).stored_tokens(0) == 9 else 9
    with nullcontext() if start == 7 else pytest.raises(ValueError, match="left the sliding window"):
        view(cache).truncate(7)
    assert_close(forward(sliding_model, ids[:, start:], cache)[0], uncached_logits(sliding_model, ids)[:, start:])


@pytest.mark.feature("truncate")
def test_truncate_refuses_layers_that_disagree(cache, pairs):
    append(cache, pairs[:1])
    with pytest.raises(ValueError, match="different numbers of tokens"):
        view(cache).truncate(5)


@pytest.mark.feature("reorder")
@pytest.mark.parametrize("rows", [[1, 0], [1, 1, 0], [1]], ids=str)
@pytest.mark.parametrize("container", [list, torch.tensor])
def test_reorder(cache, pairs, rows, container):
    view(cache).reorder(container(rows))
    expected = select(pairs, rows=rows)
    assert_layers(seen_by_attention(cache, expected), expected)
    assert view(cache).seen_tokens == 6


@pytest.mark.feature("reorder")
@pytest.mark.parametrize(
    ("rows", "error"),
    [([0, 2], IndexError), ([-1], IndexError), ([], ValueError), ([[0, 1]], ValueError), ([True, False], TypeError)],
    ids=str,
)
def test_reorder_refuses(cache, pairs, rows, error):
    with pytest.raises(error, match="rows"):
        view(cache).reorder(rows)
    assert_layers(view(cache), pairs)


@pytest.mark.feature("reorder")
def test_decoding_after_a_reorder(model, ids):
    rows = [1, 0, 1]
    cache = prefilled(model, ids[:, :9])
    view(cache).reorder(rows)
    assert_close(forward(model, ids[rows, 9:], cache)[0], uncached_logits(model, ids[rows])[:, 9:])


@pytest.mark.feature("reset")
def test_reset_forgets_tokens_evictions_and_the_batch_size(cache, pairs, device):
    kv = view(cache)
    kv[0] = select(pairs, tokens=[0])[0]
    kv.reset()
    assert (len(kv), kv.seen_tokens, cache.get_seq_length()) == (0, 0, 0)
    new = random_pairs(2, name="new", batch=3, device=device)
    append(cache, new)
    assert_layers(kv, new)
    assert kv.seen_tokens == 2


@pytest.mark.feature("reset")
@pytest.mark.parametrize("kind", [DynamicCache, ListCache])
def test_an_eviction_does_not_outlive_the_caches_own_reset(kind, pairs, device):
    cache = append(kind(), pairs)
    view(cache)[0] = select(pairs, tokens=[0, 5])[0]
    if hasattr(cache, "reset"):
        cache.reset()
    if cache.get_seq_length():  # Until 5.17 a DynamicCache has no reset() that empties it.
        view(cache).reset()
    append(cache, random_pairs(3, name="new", device=device))
    assert view(cache).seen_tokens == 3


@pytest.mark.feature("reset")
def test_generating_after_a_reset(model, ids, device):
    cache = prefilled(model, ids)
    view(cache).reset()
    prompt = token_ids(1, 5, name="second", device=device)
    output, _ = generate(model, prompt, 4, cache)
    assert_greedy(model, prompt[0], output.sequences[0, 5:], torch.cat(output.scores))


@pytest.mark.feature("reset")
def test_a_sliding_window_starts_again(sliding_model, ids):
    cache = prefilled(sliding_model, ids.flip(1))
    view(cache).reset()
    cache = forward(sliding_model, ids[:, :9], cache)[1]
    assert view(cache).seen_tokens == 9
    assert_close(forward(sliding_model, ids[:, 9:], cache)[0], uncached_logits(sliding_model, ids)[:, 9:])


class Scored(DynamicCache):
    """Keeps a score for each token, as eviction policies do."""

    def fill(self, pairs):
        self.scores = pairs[0][0].sum((1, 3))
        return append(self, pairs)


class ScoredWithOverrides(Scored):
    def crop(self, change):
        self.scores = self.scores[:, :change]
        view(self).truncate(view(self).seen_tokens + change)

    def reorder_cache(self, rows):
        self.scores = self.scores[rows]
        view(self).reorder(rows)

    def reset(self):
        self.scores = self.scores[:, :0]
        view(self).reset()


def marked(feature, *values):
    return pytest.param(*values, id=feature, marks=pytest.mark.feature(feature))


OPERATIONS = [
    marked("truncate", lambda kv: kv.truncate(4), {"tokens": slice(4)}),
    marked("reorder", lambda kv: kv.reorder([1, 0]), {"rows": [1, 0]}),
    marked("reset", lambda kv: kv.reset(), {"tokens": slice(0)}),
]


@pytest.mark.parametrize(("operation", "kept"), OPERATIONS)
def test_state_of_a_subclass_is_never_left_behind(pairs, operation, kept):
    plain = Scored().fill(pairs)
    with pytest.raises(UnsupportedCacheError, match="`scores`"):
        operation(view(plain))
    assert_layers(view(plain), pairs)

    cache, expected = ScoredWithOverrides().fill(pairs), select(pairs, **kept)
    operation(view(cache))
    assert_close(cache.scores, expected[0][0].sum((1, 3)), "scores")
    assert_layers(view(cache), [pair for pair in expected if pair[0].numel()])


class Nested(DynamicCache):
    def fill(self, pairs):
        self.history = {0: [pairs[0][0]]}
        return append(self, pairs)


class Counting(DynamicCache):
    def fill(self, pairs):
        append(self, pairs).count = 6
        return self

    def get_seq_length(self, layer_idx=0):
        return self.count


class Clumsy(Scored):
    def crop(self, change):
        view(self).truncate(2)

    def reset(self):
        view(self).reset()
        raise UnsupportedCacheError("changed its mind")


@pytest.mark.parametrize(("operation", "kept"), OPERATIONS[::2])
@pytest.mark.parametrize("kind", [Nested, Counting, Clumsy])
def test_a_subclass_that_cannot_follow_is_left_as_it_was(pairs, kind, operation, kept):
    cache = kind().fill(pairs)
    with pytest.raises(UnsupportedCacheError, match=r"of its own|did not remove|its mind"):
        operation(view(cache))
    assert view(cache).seen_tokens == 6
    assert_layers(seen_by_attention(cache, pairs), pairs)


@pytest.mark.feature("reorder")
def test_an_eviction_within_a_failed_operation_is_undone(pairs):
    class Shrinking(DynamicCache):
        def reorder_cache(self, rows):
            view(self)[0] = select(view(self), tokens=[0])[0]
            raise MemoryError

    kv, expected = view(append(Shrinking(), pairs)), [*select(pairs[:1], tokens=[0, 4, 5]), *pairs[1:]]
    kv[0] = expected[0]
    with pytest.raises(MemoryError):
        kv.reorder([1, 0])
    assert kv.seen_tokens == 6
    assert_layers(kv, expected)
