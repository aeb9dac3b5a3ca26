"""Checks the lengths and indices, which every FlashAttention kernel takes on trust, against the real tensors."""

import itertools
import warnings
from typing import Any

from torch import Tensor

from .tensors import ContractError, ContractWarning, read_integers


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
    max_q, max_k = (None if given is None else int(given) for given in (max_q, max_k))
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
    is_padded = lengths_q is not None and end_q < q_rows and _looks_padded(lengths_q, q_rows, max_q, max_k)
    if end_q != q_rows and not is_padded:
        harm = "write out of bounds" if end_q > q_rows else "leave the last rows uninitialized"
        raise ContractError(
            f"cu_seqlens_q ends at {end_q}, but q has {q_rows} rows, so the kernel would {harm}. "
            "Do the lengths come from positions, and not from the new tokens?"
        )
    for name, given, lengths in (("max_seqlen_q", max_q, lengths_q), ("max_seqlen_k", max_k, lengths_k)):
        if given is not None and lengths and given < max(lengths):
            raise ContractError(
                f"{name} is {given}, and must be at least the longest sequence, {max(lengths)}, or the kernel "
                "skips tokens. Is it from an earlier step?"
            )
    if lengths_k and k_rows is not None and end_k < k_rows and not is_padded:
        warnings.warn(
            f"cu_seqlens_k ends at {end_k}, but k has {k_rows} rows. The rest are ignored, which is right "
            "only for the free slots of a static cache or of a padded batch.",
            ContractWarning,
            stacklevel=4,
        )


def _looks_padded(lengths_q: list[int], q_rows: int, max_q: int | None, max_k: int | None) -> bool:
    """Continuous batching pads to fixed sizes for CUDA graphs, and never reads the spare rows.

    It adds empty sequences while there is room, and raises max_seqlen_q to all rows unless every sequence decodes.
    """
    only_decodes = max_q == 1 and max_k is not None and max_k > 1
    return lengths_q[-1] == 0 or max_q == q_rows or only_decodes


def check_capacity(name: str, lengths: list[int], capacities: list[int]) -> None:
    for row, (length, capacity) in enumerate(zip(lengths, capacities, strict=False)):
        if not 0 <= length <= capacity:
            raise ContractError(
                f"{name} asks for {length} tokens in row {row}, which has a capacity of {capacity}, "
                "so the kernel would go out of bounds. Is the cache full, or was it shortened?"
            )


def check_rows(q: Tensor, batch: int, k_cache: Tensor, indices: Any, *, is_written: bool, is_copied: bool) -> None:
    rows = read_integers("cache_batch_idx", indices, q, entries=batch, is_copied=is_copied)
    if outside := [row for row in rows if not 0 <= row < len(k_cache)]:
        raise ContractError(
            f"cache_batch_idx holds {outside[0]}, but k_cache has {len(k_cache)} rows. Were rows dropped from it?"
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
