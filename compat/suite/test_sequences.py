"""Random sequences of operations, against a model made of plain lists."""

import copy
import os
import pickle

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from .. import dynamic_cache, view

LAYERS = 2


class CacheMachine(RuleBasedStateMachine):
    """Each stored number says which layer, row and position it belongs to."""

    def __init__(self):
        super().__init__()
        self.cache = dynamic_cache()
        self.start_again()

    def start_again(self):
        self.positions = [[] for _ in range(LAYERS)]
        self.rows = [[], []]  # For each row of the batch, the row that it was when each token came.
        self.seen = self.evicted_at = 0

    def expected(self, layer, positions):
        codes = [[layer * 10_000 + row[position] * 1000 + position for position in positions] for row in self.rows]
        keys = torch.tensor(codes, dtype=torch.float32, device=os.environ.get("KVCOMPAT_DEVICE", "cpu"))
        return keys[:, None, :, None], -keys[:, None, :, None]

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
        self.cache = copiers.get(how, dynamic_cache)(self.cache)

    @invariant()
    def the_view_agrees(self):
        kv = view(self.cache)
        assert (kv.seen_tokens, len(kv)) == (self.seen, LAYERS if self.seen else 0)
        for layer, pair in enumerate(kv):
            assert kv.stored_tokens(layer) == len(self.positions[layer])
            assert all(map(torch.equal, pair, self.expected(layer, self.positions[layer])))


@pytest.mark.feature("eviction")
def test_any_sequence_of_operations():
    quick = settings(
        max_examples=30,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(CacheMachine, settings=quick)
