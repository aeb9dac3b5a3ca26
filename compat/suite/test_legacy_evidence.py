"""What legacy mode concludes from the code of a class."""

import pytest
import transformers

from ..shims.legacy._inspection.written_for import written_for

pytestmark = pytest.mark.feature("legacy")


class OwnCache:
    pass


def appending(store, keys, values):
    return store.update(keys, values, 0)


# Each pair differs in the evidence alone.
EVIDENCE = {
    "knows_only_tuples": ("forward", lambda self, past: past.update({}), lambda self, past: appending(past, 1, 2)),
    "returns_tuples_for_none": ("forward", lambda self, past: past.to_legacy_cache(), lambda self, past: past),
    "makes_its_own_masks": (
        "forward",
        lambda self, past: appending(past, 1, 2),
        lambda self, past: appending(past, 1, self.create_causal_mask()),
    ),
    "calls_mask_builders": ("forward", lambda self: self.create_causal_mask(), lambda self: self.mask),
    "expects_window_buffers": ("forward", lambda self: transformers.HybridCache(), lambda self: self.cache),
    "counts_its_own_positions": ("forward", lambda self, mask: mask.cumsum(1), lambda self, mask: mask.sum(1)),
    "reorders_only_tuples": ("_reorder_cache", lambda past, rows: tuple(past), lambda past, rows: past.layers),
    "expects_generate": ("generate", lambda self: super().generate(), lambda self: self.inner.generate()),
    "indexes_the_interface": (
        "forward",
        lambda self: self.ALL_ATTENTION_FUNCTIONS["sdpa"],
        lambda self: self.ALL_ATTENTION_FUNCTIONS.get_interface("sdpa"),
    ),
    "is_old_config": ("__init__", lambda self: self.rope_theta, lambda self: self.rope_parameters),
}


@pytest.mark.parametrize("field", EVIDENCE)
def test_each_piece_of_evidence(field):
    method, *functions = EVIDENCE[field]
    kinds = [type("Model", (), {method: function, "__module__": __name__}) for function in functions]
    assert [getattr(written_for(kind), field) for kind in kinds] == [True, False]


def test_the_evidence_that_needs_statements():
    class Owning:
        def forward(self, attention_mask):
            is_causal = attention_mask is None
            return OwnCache(), is_causal

        def get_output_embeddings(self):
            return self.head

        def _init_weights(self, module):
            module.weight.data.normal_()

    class Plain:
        def forward(self, attention_mask):
            is_causal = False
            return attention_mask, is_causal

    for field in ("makes_its_own_cache", "infers_causality_from_mask", "names_its_head", "initialises_unguarded"):
        assert [getattr(written_for(kind), field) for kind in (Owning, Plain)] == [True, False]
    assert not any(vars(written_for(transformers.LlamaForCausalLM)).values())
