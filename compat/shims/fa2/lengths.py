"""Checks the lengths and indices, which every FlashAttention kernel takes on trust, against the real tensors."""

import itertools
import traceback
import warnings
from typing import Any

from torch import Tensor

from .tensors import ContractError, ContractWarning, read_integers

_CONTINUOUS_BATCHING = "transformers.generation.continuous_batching"


def read_lengths(name: str, cumulative: Any, q: Tensor, sequences: int | None = None) -> list[int]:
    offsets = read_integers(name, cumulative, q, entries=None if sequences is None else sequences + 1)
    lengths = [stop - start for start, stop in itertools.pairwise(offsets)]
    if not lengths or offsets[0] != 0 or min(lengths) < 0:
        shown = f"{offsets[:16]}{' and more' if len(offsets) > 16 else ''}"
        raise ContractError(
            f"{name} is {shown}, and must start at 0, never decrease and have batch + 1 entries. "
            "Does it hold lengths, and not their running sum?"
        )
    return lengths


def check_offsets(
    lengths_q: list[int] | None, lengths_k: list[int] | None, q_rows: int, k_rows: int | None, max_q: Any, max_k: Any
) -> None:
    """Paged keys have no `k_rows`."""
    end_q, end_k = sum(lengths_q) if lengths_q else q_rows, sum(lengths_k or ())
    if k_rows is not None and end_k > k_rows:
        cause = "Was the cache shortened, while the lengths still come from positions?"
        if k_rows == q_rows and q_rows and lengths_k == lengths_q and end_k % k_rows == 0:
            cause = (
                f"Each token is counted {end_k // k_rows} times. Do the lengths come from three-dimensional positions?"
            )
        raise ContractError(
            f"cu_seqlens_k ends at {end_k}, but k has {k_rows} rows, so the kernel would read out of bounds. {cause}"
        )
    # By its tensors alone, a padded call cannot be told from one with lengths for too few rows.
    has_spare_rows = end_q < q_rows or (k_rows is not None and end_k < k_rows)
    is_padded = end_q <= q_rows and has_spare_rows and _is_continuous_batching()
    if lengths_q and not lengths_q[-1] and 0 < end_q < q_rows and not is_padded:
        is_padded = True
        warnings.warn(
            f"cu_seqlens_q ends at {end_q} with an empty sequence, but q has {q_rows} rows. The rest stay "
            "uninitialized, which is right only for a batch that is padded to a fixed size.",
            ContractWarning,
            stacklevel=4,
        )
    if end_q != q_rows and not is_padded:
        harm = "write out of bounds" if end_q > q_rows else "leave the last rows uninitialized"
        raise ContractError(
            f"cu_seqlens_q ends at {end_q}, but q has {q_rows} rows, so the kernel would {harm}. "
            "Do the lengths come from positions, and not from the new tokens?"
        )
    check_longest("max_seqlen_q", max_q, lengths_q)
    check_longest("max_seqlen_k", max_k, lengths_k)
    if lengths_k and k_rows is not None and end_k < k_rows and not is_padded:
        warnings.warn(
            f"cu_seqlens_k ends at {end_k}, but k has {k_rows} rows. The rest are ignored, which is right "
            "only for the free slots of a static cache or of a padded batch.",
            ContractWarning,
            stacklevel=4,
        )


def check_longest(name: str, given: Any, lengths: list[int] | None) -> None:
    if given is not None and lengths and int(given) < max(lengths):
        raise ContractError(
            f"{name} is {int(given)}, and must be at least the longest sequence, {max(lengths)}, or the kernel "
            "skips tokens. Is it from an earlier step?"
        )


def _is_continuous_batching() -> bool:
    """transformers pads these calls to fixed sizes for CUDA graphs, and never reads the spare rows."""
    callers = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any(caller.startswith(_CONTINUOUS_BATCHING) for caller in callers)


def check_stored(lengths: list[int], new: list[int], *, is_paged: bool) -> None:
    for length, more in zip(lengths, new, strict=True):
        # Continuous batching gives a spare row the length -1, so that with its new token it has no key at all.
        if length < 0 and not (is_paged and (length, more) == (-1, 1)):
            raise ContractError(f"cache_seqlens holds {length}, and must not be negative")


def check_left_padding(cache_leftpad: Any, q: Tensor, lengths: list[int], *, is_copied: bool) -> None:
    starts = read_integers("cache_leftpad", cache_leftpad, q, entries=len(lengths), is_copied=is_copied)
    if not all(0 <= start <= length for start, length in zip(starts, lengths, strict=True)):
        raise ContractError("cache_leftpad must lie between 0 and cache_seqlens, which counts the padding too")


def check_capacity(name: str, lengths: list[int], capacities: list[int]) -> None:
    for row, (length, capacity) in enumerate(zip(lengths, capacities, strict=False)):
        if not 0 <= length <= capacity:
            raise ContractError(
                f"{name} asks for {length} tokens in row {row}, which has a capacity of {capacity}, "
                "so the kernel would go out of bounds. Is the cache full, or was it shortened?"
            )


def check_rows(
    q: Tensor, batch: int, k_cache: Tensor, indices: Any, *, is_written: bool, is_copied: bool, holder: str = "k_cache"
) -> None:
    rows = read_integers("cache_batch_idx", indices, q, entries=batch, is_copied=is_copied)
    if outside := [row for row in rows if not 0 <= row < len(k_cache)]:
        raise ContractError(
            f"cache_batch_idx holds {outside[0]}, but {holder} has {len(k_cache)} rows. Were rows dropped from it?"
        )
    if is_written and len(set(rows)) < len(rows):
        raise ContractError("cache_batch_idx repeats a row, so the new tokens would overwrite each other")


def check_pages(name: str, lengths: list[int], block_table: Any, q: Tensor, k: Tensor, *, is_copied: bool) -> None:
    blocks, page = k.shape[:2]
    table = read_integers("block_table", block_table, q, ndim=2, entries=len(lengths), is_copied=is_copied)
    for row, (length, pages) in enumerate(zip(lengths, table, strict=True)):
        if not 0 <= length <= len(pages) * page:
            raise ContractError(
                f"{name} asks for {length} tokens in row {row}, but block_table has a capacity of {len(pages) * page}. "
                "Does the row need another block?"
            )
        if outside := [block for block in pages[: -(-length // page)] if not 0 <= block < blocks]:
            raise ContractError(
                f"block_table holds {outside[0]} in row {row}, but there are {blocks} blocks. Was it never allocated?"
            )
