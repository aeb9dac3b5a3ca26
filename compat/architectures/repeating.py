"""Checks that a call gives the same logits after other calls as before them."""

import math
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import torch
import transformers

from .generating import scores_along
from .loops import SHORT
from .outcomes import AbsentError, InconclusiveError
from .prompts import LONG_LENGTH
from .shrinking import PAD
from .sides import StockSide
from .subject import TOLERANCE, Subject, describe_error

_POLL_SECONDS = 0.001


def after_longer_call(side: StockSide) -> float:
    subject, prompt = side.subject, side.subject.prompt
    before = subject.right
    subject.long  # noqa: B018
    error = subject.error(subject.next_pass(prompt), before)
    # generate keeps a cache of a fixed size on the model, and uses it again.
    if subject.model.generation_config.cache_implementation or prompt.image:
        error = max(error, _after_longer_generate(subject))
    return error


def _after_longer_generate(subject: Subject) -> float:
    prompt, end = subject.prompt, subject.prompt.lead + SHORT
    try:
        subject.forget()
        scores_along(subject, prompt.long_ids, LONG_LENGTH - 2, 2)
        subject.forget()
        before = scores_along(subject, prompt.ids, end, 2)[0]
    except Exception:  # It fails on a new model too, which `greedy` and `long-context` report.
        return 0.0
    scores_along(subject, prompt.long_ids, LONG_LENGTH - 2, 2)
    return subject.error(scores_along(subject, prompt.ids, end, 2)[0], before)


def after_generate_batch(side: StockSide) -> float:
    subject = side.subject
    if not hasattr(subject.model, "generate_batch"):
        raise AbsentError("the model has no generate_batch")
    if subject.prompt.source:
        raise AbsentError("generate_batch takes no source")
    before = subject.uncached(subject.prompt)
    try:
        has_run = _generate_batch(subject)
    except Exception as problem:
        raise AbsentError(f"generate_batch rejects this model: {describe_error(problem)}") from problem
    error = math.nan
    with nullcontext() if has_run else suppress(Exception):
        error = subject.error(subject.uncached(subject.prompt), before)
    if has_run or error >= TOLERANCE:
        return error
    raise InconclusiveError("generate_batch returns no tokens here")


def _generate_batch(subject: Subject) -> bool:
    config = transformers.GenerationConfig(max_new_tokens=1, do_sample=False, eos_token_id=-1, pad_token_id=PAD)
    sizes, options = {"num_blocks": 16, "block_size": 16, "max_batch_tokens": 32}, {}
    if hasattr(transformers, "ContinuousBatchingConfig"):
        options["continuous_batching_config"] = transformers.ContinuousBatchingConfig(**sizes)
    else:
        vars(config).update(sizes)
    # It would switch to FlashAttention, which takes no float32, and its other thread is not in inference mode.
    file = sys.modules[subject.model.generate_batch.__module__]
    without_flash = mock.patch.object(file, "is_flash_attn_2_available", return_value=False, create=True)
    with _without_idling(), without_flash, torch.inference_mode(False), torch.no_grad():
        text = subject.prompt.ids[:1, -SHORT:].tolist()
        results = subject.model.generate_batch(text, generation_config=config, progress_bar=False, **options)
    return any(result.generated_tokens for result in results.values())


@contextmanager
def _without_idling() -> Iterator[None]:
    """Its two threads poll each other at intervals of up to a second, and it ends by collecting all garbage."""
    get, wait = queue.Queue.get, threading.Event.wait

    def shortened(timeout: float | None) -> float | None:
        return timeout and min(timeout, _POLL_SECONDS)

    with (
        mock.patch("gc.collect"),
        mock.patch("threading.excepthook"),
        mock.patch("queue.Queue.get", lambda own, block=True, timeout=None: get(own, block, shortened(timeout))),
        mock.patch("threading.Event.wait", lambda own, timeout=None: wait(own, shortened(timeout))),
    ):
        yield
