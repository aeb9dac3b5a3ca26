"""Random sequences of operations, against a model made of plain lists."""

import copy
import os
import pickle

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from transformers import LlamaConfig

from .. import dynamic_cache, quantized_cache, static_cache, view
from .needs import need_backend, need_static

LAYERS, WIDTH, STEPS = 2, 12, 25


def new_cache(kind):
    config = LlamaConfig(num_hidden_layers=LAYERS, hidden_size=WIDTH, num_attention_heads=1)
    if kind == "dynamic":
        return dynamic_cache()
    if kind == "static":
        return static_cache(config, batch_size=2, max_tokens=3 * STEPS + 3)
    # Groups of 8 do not divide a token, so some lengths leave a tail that cannot be packed.
    return quantized_cache(config, backend=kind, **({} if kind == "fp8" else {"group_size": 8, "residual_length": 4}))


class CacheMachine(RuleBasedStateMachine):
    """Each token spells its layer, row and position in signs, which outlast any rounding."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.cache = kind, new_cache(kind)
        self.start_again()

    def start_again(self):
        self.positions = [[] for _ in range(LAYERS)]
        self.rows = [[], []]  # For each row of the batch, the row that it was when each token came.
        self.seen = self.evicted_at = 0

    def expected(self, layer, positions):
        codes = [[layer << 9 | row[position] << 7 | position for position in positions] for row in self.rows]
        bits = torch.tensor(codes, dtype=torch.long)[:, None, :, None] >> torch.arange(WIDTH) & 1
        keys = (2.0 * bits - 1).to(os.environ.get("KVCOMPAT_DEVICE", "cpu"))
        return keys, -keys

    @rule(tokens=st.integers(1, 3))
    def update(self, tokens):
        new = list(range(self.seen, self.seen + tokens))
        self.rows = [row + [index] * tokens for index, row in enumerate(self.rows)]
        for layer in range(LAYERS):
            self.cache.update(*self.expected(layer, new), layer)
            self.positions[layer] += new
        self.seen += tokens

    @precondition(lambda self: self.seen)
    @rule(layer=st.integers(0, LAYERS - 1), dropped=st.sets(st.integers(0, 4), min_size=1))
    def evict(self, layer, dropped):
        kept = [index for index in range(len(self.positions[layer])) if index not in dropped]
        kv = view(self.cache)
        kv[layer] = kv[layer][0][:, :, kept], kv[layer][1][:, :, kept]
        if len(kept) < len(self.positions[layer]):
            self.evicted_at = self.seen
        self.positions[layer] = [self.positions[layer][index] for index in kept]

    @rule(back=st.integers(0, 3))
    def truncate(self, back):
        tokens = max(self.seen - back, 0)
        if 0 < tokens < self.evicted_at:
            with pytest.raises(ValueError, match="eviction"):
                view(self.cache).truncate(tokens)
            return
        view(self.cache).truncate(tokens)
        self.positions = [[position for position in layer if position < tokens] for layer in self.positions]
        self.rows, self.seen = [row[:tokens] for row in self.rows], tokens
        if not tokens:
            self.start_again()

    @precondition(lambda self: self.seen)
    @rule(rows=st.lists(st.integers(0, 2), min_size=1, max_size=3))
    def reorder(self, rows):
        rows = [row % len(self.rows) for row in rows]
        view(self.cache).reorder(rows)
        self.rows = [self.rows[row] for row in rows]

    @precondition(lambda self: self.seen > 5)
    @rule()
    def reset(self):
        view(self.cache).reset()
        self.start_again()

    @rule(how=st.sampled_from(["deepcopy", "pickle", "dynamic_cache"]))
    def duplicate(self, how):
        copiers = {"deepcopy": copy.deepcopy, "pickle": lambda cache: pickle.loads(pickle.dumps(cache))}
        if self.kind == "fp8":  # torch cannot unpickle float8.
            del copiers["pickle"]
        self.cache = copiers.get(how, dynamic_cache if self.kind == "dynamic" else copy.deepcopy)(self.cache)

    @invariant()
    def the_view_agrees(self):
        kv = view(self.cache)
        assert (kv.seen_tokens, len(kv)) == (self.seen, LAYERS if self.seen else 0)
        for layer, pair in enumerate(kv):
            assert kv.stored_tokens(layer) == len(self.positions[layer])
            assert int(self.cache.get_seq_length(layer)) == self.seen
            exact = self.kind in ("dynamic", "static")
            torch.testing.assert_close(
                pair, self.expected(layer, self.positions[layer]), atol=0 if exact else 0.5, rtol=0
            )


FEATURES = {"dynamic": "eviction", "static": "static", "hqq": "quantized", "fp8": "quantized-fp8"}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.feature(name)) for kind, name in FEATURES.items()]
)
def test_any_sequence_of_operations(kind):
    if kind == "static":
        need_static()
    elif kind != "dynamic":
        need_backend(kind)
    quick = settings(
        max_examples=30 if kind == "dynamic" else 15,
        stateful_step_count=STEPS,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: CacheMachine(kind), settings=quick)
