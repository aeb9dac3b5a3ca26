import pytest

from .. import dynamic_cache, find_cache, view
from ..testing.models import cache_keyword, forward
from ..testing.oracle import assert_layers, uncached_logits
from ..testing.reference import reference_forward

pytestmark = pytest.mark.feature("find-cache")


def test_in_hooks_on_attention_and_decoder_layers(model, family, ids, request):
    found, layer = [], model.model.layers[1]
    for module in (layer, layer.self_attn):
        hook = module.register_forward_hook(
            lambda _, args, kwargs, __: found.append(find_cache(args, kwargs)), with_kwargs=True
        )
        request.addfinalizer(hook.remove)
    uncached_logits(model, ids)
    forward(model, ids, dynamic_cache())
    assert found[:2] == [None, None]
    assert found[2] is found[3]
    assert_layers(view(found[2]), reference_forward(family, ids).layers)


def test_among_the_keys_of_an_output(llama, ids):
    output = llama(ids, use_cache=True, **{cache_keyword(llama): dynamic_cache()})
    assert_layers(view(find_cache((), dict(output))), reference_forward("llama", ids).layers)


@pytest.mark.parametrize("name", ["past_key_value", "past_key_values", "cache"])
def test_under_each_name_even_when_empty(name, ids):
    cache, others = dynamic_cache(), {"past_key_value": None, "past_key_values": None, "cache": "something else"}
    assert find_cache((ids,), {**others, name: cache}) is cache
    assert find_cache((ids, (ids, ids), cache), others) is cache
    assert find_cache((ids, (ids, ids)), others) is None
    with pytest.raises(TypeError, match="positional arguments first"):
        find_cache({name: cache})


@pytest.mark.parametrize("name", ["past_key_value", "past_key_values"])
def test_a_legacy_tuple_is_known_by_its_name(name, pairs):
    for layers in ((), tuple(pairs)):
        assert find_cache((), {name: layers}) is layers
        assert find_cache((layers,), {"cache": layers}) is None
