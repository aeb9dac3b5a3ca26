"""A block and the threads that use its model."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial

import pytest

from .. import UnsupportedCacheError, compress
from ..testing.models import generate_real_tokens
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


@one_model
def test_each_task_is_under_its_own_block_alone(subject, ids):
    async def request(policy):
        with compress(subject.model, policy) if policy else nullcontext():
            await asyncio.sleep(0)
            job = partial(generate_real_tokens, subject.model, ids, 3)
            outputs = [
                job()[0],
                (await asyncio.to_thread(job))[0],
                (await asyncio.get_running_loop().run_in_executor(None, job))[0],
            ]
        for output in outputs:
            subject.assert_generated(output, policy or keep_all)

    async def together():
        await asyncio.gather(*map(request, [shared, None, at_every_step]))

    asyncio.run(together())


@one_model
def test_a_pool_job_is_under_the_blocks_of_the_code_that_submitted_it(subject, ids):
    job = partial(generate_real_tokens, subject.model, ids, 3)
    outside = contextvars.copy_context()
    with ThreadPoolExecutor(1) as pool, compress(subject.model, shared):
        subject.assert_generated(pool.submit(job).result()[0], shared)
        subject.assert_generated(outside.run(pool.submit, job).result()[0], keep_all)
    assert not hasattr(threading.Thread.start, "__wrapped__")


@one_model
def test_a_thread_that_is_started_in_a_block_and_an_older_one(subject, ids):
    outputs, may_begin = [], threading.Event()

    def work():
        may_begin.wait(PATIENCE)
        outputs.append(generate_real_tokens(subject.model, ids, 3)[0])

    with ThreadPoolExecutor(1) as pool:
        older = pool.submit(work)
        with compress(subject.model, shared):
            (streamer := threading.Thread(target=work)).start()
            may_begin.set()
            streamer.join()
            assert "another thread has a block open" in str(older.exception())
        handle = compress(subject.model, shared).install()
        try:
            pool.submit(work).result()
        finally:
            handle.remove()
    assert len(outputs) == 2
    for output in outputs:
        subject.assert_generated(output, shared)


@one_model
def test_a_stream_keeps_its_block_wherever_it_is_resumed(subject, ids):
    def stream(policy):
        with compress(subject.model, policy):
            while True:
                yield generate_real_tokens(subject.model, ids, 3)[0]

    with closing(stream(shared)) as first, closing(stream(at_every_step)) as second:
        for resume in (next, lambda stream: contextvars.Context().run(next, stream)):
            subject.assert_generated(resume(first), shared)
            subject.assert_generated(resume(second), at_every_step)


@one_model
def test_a_thread_that_runs_another_requests_context(subject, ids):
    other, errors = contextvars.copy_context(), []

    def work():
        with pytest.raises(UnsupportedCacheError, match="another thread has a block open") as caught:
            other.run(generate_real_tokens, subject.model, ids, 3)
        errors.append(caught)

    with compress(subject.model, shared):
        (worker := threading.Thread(target=work)).start()
        worker.join()
    assert errors
