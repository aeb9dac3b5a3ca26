"""A block and the threads that use its model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from .. import UnsupportedCacheError, compress, dynamic_cache
from ..testing.models import cache_keyword, generate_real_tokens, stock_forward
from .policies import at_every_step, shared
from .subjects import keep_all, on_subjects

pytestmark = pytest.mark.feature("compress")

one_model = on_subjects(["llama"], ["sdpa"])
PATIENCE = 60


@one_model
def test_a_generate_goes_on_as_it_began_when_another_thread_leaves_the_block(subject, ids):
    has_begun, has_left = threading.Event(), threading.Event()

    def pause(so_far, scores):
        has_begun.set()
        has_left.wait(PATIENCE)
        return scores

    with ThreadPoolExecutor(1) as pool:
        with compress(subject.model, at_every_step):
            job = pool.submit(generate_real_tokens, subject.model, ids, 4, logits_processor=[pause])
            has_begun.wait(PATIENCE)
        has_left.set()
    subject.assert_generated(job.result()[0], at_every_step)
    assert "generate" not in vars(subject.model)


@one_model
def test_a_workers_block_serves_its_own_request(subject, ids):
    is_open, may_leave = threading.Event(), threading.Event()

    def request():
        with compress(subject.model, shared), ThreadPoolExecutor(1) as streamer:
            is_open.set()
            may_leave.wait(PATIENCE)
            return streamer.submit(generate_real_tokens, subject.model, ids, 3).result()[0]

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(request)
        is_open.wait(PATIENCE)
        try:
            with pytest.raises(UnsupportedCacheError, match="another thread has a block open"):
                generate_real_tokens(subject.model, ids, 3)
            with compress(subject.model, keep_all):
                own, _ = generate_real_tokens(subject.model, ids, 3)
        finally:
            may_leave.set()
    subject.assert_generated(own, keep_all)
    subject.assert_generated(job.result(), shared)


def test_a_generate_that_is_called_after_its_block_has_ended(llama, ids):
    cache = dynamic_cache()
    with compress(llama, shared):
        stock_forward(llama, ids[:, :8], cache)
        generate = llama.generate
    with pytest.raises(UnsupportedCacheError, match="this generate came from has ended"):
        generate(ids, max_new_tokens=2, **{cache_keyword(llama): cache})
