"""Installing a hook, a block that is never entered, `step.cache`, and RoPE undone."""

import gc

import pytest
import torch

from .. import UnsupportedCacheError, compress, dynamic_cache, on_attention, replace_attention, view
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate_real_tokens, stock_forward, tiny_model
from ..testing.oracle import assert_close, uncached_logits
from .policies import scattered, shared
from .subjects import on_subjects

pytestmark = pytest.mark.feature("compress")


@on_subjects(["llama"], ["sdpa"])
@pytest.mark.parametrize("how", ["install", "__enter__"])
def test_a_hook_stays_although_nobody_keeps_it(subject, ids, how):
    hook = compress(subject.model, shared)
    handle = getattr(hook, how)()
    undo = handle.remove if handle else hook._entered.remove
    del hook, handle
    gc.collect()
    try:
        subject.assert_generated(generate_real_tokens(subject.model, ids, 3)[0], shared)
    finally:
        undo()
    undo()
    assert not {"generate", "forward"} & {*vars(subject.model), *vars(subject.model.model)}


@pytest.mark.parametrize("make", [compress, on_attention, replace_attention])
def test_a_block_that_is_never_entered(make, ids):
    model = tiny_model("llama", device=ids.device)
    right = uncached_logits(model, ids)
    with pytest.warns(RuntimeWarning, match="never entered"):
        make(model, shared)
    with pytest.raises(UnsupportedCacheError, match="never entered"):
        uncached_logits(model, ids)
    assert_close(uncached_logits(model, ids), right)


def test_a_policy_reaches_the_cache_that_generate_made(ids):
    model, halved = (tiny_model("llama", device=ids.device) for _ in range(2))
    halved.model.layers[1].self_attn.v_proj.weight /= 2
    kept = []

    def policy(step):
        if step.layer == 1:
            view(step.cache)[1] = step.keys, step.values / 2
            kept.append(step.cache)

    with compress(model, policy):
        generate_real_tokens(model, ids, 1)
    assert_close(view(kept[0])[1][1], view(generate_real_tokens(halved, ids, 1)[1])[1][1])


@on_subjects(attentions=["eager", "sdpa"])
@pytest.mark.parametrize("is_padded", [False, True])
def test_queries_and_keys_before_rope(subject, ids, padded, is_padded):
    attention, made, steps = subject.model.model.layers[1].self_attn, {"q": [], "k": []}, []

    def note(name):
        source = getattr(attention, f"{name}_norm", None) or getattr(attention, f"{name}_proj")
        return source.register_forward_hook(lambda _, args, output: made[name].append(output.flatten(2)))

    with note("q"), note("k"), on_attention(subject.model, steps.append), compress(subject.model, scattered):
        decode(subject.model, padded if is_padded else ids, dynamic_cache(), [8, 9, 11])
    queries, keys = (torch.cat(made[name], 1).unflatten(2, (-1, attention.head_dim)).transpose(1, 2) for name in "qk")
    steps = [step for step in steps if step.layer == 1]
    assert_close(torch.cat([step.queries_before_rope for step in steps], 2), queries)
    for step in steps:
        right, is_real = keys.gather(2, step.positions[..., None].expand_as(step.keys)), ~step.is_padding
        assert_close(step.keys_before_rope[is_real], right[is_real])


def test_stored_keys_at_positions_of_the_callers_own(llama, ids):
    steps, cache = [], dynamic_cache()
    with on_attention(llama, steps.append):
        decode(llama, ids, cache, [8])
        stock_forward(llama, ids[:, 8:9], cache, position_ids=torch.full_like(ids[:, :1], 3))
    with pytest.raises(ValueError, match="positions of the stored keys are not known"):
        steps[-1].keys_before_rope  # noqa: B018


def ranks_padding_last(step):
    first = step.is_padding.sum(2, keepdim=True)
    chosen = torch.cat([first, torch.tensor([5, 6, 7], device=first.device).expand(*first.shape[:2], -1)], 2)
    return chosen if step.is_prefill else None


def shortens_one_head(step):
    return step.positions >= torch.tensor([[0], [3]], device=step.keys.device) if step.is_prefill else None


@on_subjects(["llama", "mistral"], ["eager", "sdpa"])
@pytest.mark.parametrize("policy", [ranks_padding_last, shared, scattered, shortens_one_head])
@pytest.mark.parametrize("is_padded", [False, True])
def test_after_the_block_a_cache_is_right_or_refused(subject, ids, padded, policy, is_padded):
    ids, cache = padded if is_padded else ids, dynamic_cache()
    with compress(subject.model, policy):
        decode(subject.model, ids, cache, [8])
    can_be_right = policy is ranks_padding_last or (policy is shared and not is_padded)
    try:
        logits = decode(subject.model, ids, cache, [ids.shape[1]], start=8)
    except UnsupportedCacheError:
        assert not (can_be_right and hasattr(cache, "get_mask_sizes"))
    except (ValueError, IndexError):  # Old models check the size of their mask, or cut their rotary table.
        assert not hasattr(cache, "get_mask_sizes")
    else:
        subject.assert_close(logits, evicted_logits(subject.family, ids, [8, ids.shape[1]], policy)[:, 8:])
