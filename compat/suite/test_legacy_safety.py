"""Legacy mode changes nothing for stock transformers, and can be taken back."""

import inspect
import sys

import pytest
import torch
from transformers import GenerationMixin, cache_utils
from transformers.utils import import_utils

from .. import legacy
from ..testing.models import generate, tiny_model
from ..testing.oracle import beam_options

pytestmark = pytest.mark.feature("legacy-safety")


def test_stock_logits_are_identical(model, sliding_model, padded, request):
    def scores():
        runs = [(model, {}), (model, beam_options(2)), (sliding_model, {})]
        return [torch.stack(generate(subject, padded, 3, **options)[0].scores) for subject, options in runs]

    before = scores()
    request.getfixturevalue("legacy_mode")
    assert all(map(torch.equal, scores(), before))
    assert [use for use in legacy.uses() if "transformers" in use.path] == []


def attributes(model):
    classes = [found for found in vars(cache_utils).values() if inspect.isclass(found)]
    owners = [cache_utils, import_utils, import_utils._LazyModule, torch.nn.Module, GenerationMixin, *classes]
    owners += [sys.modules[type(model).__module__], *model.modules(), *map(type, model.modules())]
    hooks = [dict(module._forward_hooks) for module in model.modules()]
    ignored = ("__slotnames__", "__annotations__", "__warningregistry__")
    return hooks, [
        {
            name: id(value)
            for name, value in vars(owner).items()
            if name not in ignored and (callable(value) or inspect.isclass(owner))
        }
        for owner in owners
    ]


def test_disable_restores_everything(ids, device):
    model = tiny_model("mistral", device=device)
    attention = model.model.layers[0].self_attn
    original = attention.forward
    attention.forward = lambda *args, **kwargs: original(*args, **kwargs)
    attention.register_forward_hook(lambda module, args, kwargs, output: None, with_kwargs=True)
    generate(model, ids, 2)
    before = attributes(model)
    try:
        legacy.enable()
        generate(legacy.adapt(model), ids, 2)
        assert attributes(model) != before
    finally:
        legacy.disable()
    legacy.disable()
    assert attributes(model) == before


def test_the_old_names_that_were_used_are_listed(legacy_mode):
    cache, line = cache_utils.DynamicCache([(torch.ones(1, 1, 3, 2),) * 2]), inspect.currentframe().f_lineno + 1
    assert [cache.get_usable_length(1) for _ in range(2)] == [3, 3]
    is_restored = hasattr(cache_utils, "CacheLayerMixin")
    assert [use for use in legacy.uses() if use.path == __file__] == [
        legacy.Use("get_usable_length", __file__, line, 2)
    ] * is_restored


def test_only_a_model_can_be_adapted():
    with pytest.raises(TypeError, match="expected a transformers model"):
        legacy.adapt("Qwen/Qwen2.5-7B-Instruct")
