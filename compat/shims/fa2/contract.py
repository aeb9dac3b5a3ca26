"""How the inputs of each FlashAttention-2 entry point must agree.

The kernel takes lengths and indices on trust, so those are checked against the real tensors.
`wrapped` says that the inputs will pass through flash-attn's Python wrapper, which copies some.
"""

import itertools
import warnings
from typing import Any

from torch import Tensor

from .tensors import ContractError, ContractWarning, check_operand, read_integers

MAX_HEAD_DIM = 256
PAGE_MULTIPLE = 256

_DENSE = ("batch", "tokens", "heads", "head_dim")
_VARLEN = ("total_tokens", "heads", "head_dim")
_PAGED = ("blocks", "page_size", "heads", "head_dim")
_HEADS_FIRST = "A transformers cache is [batch, heads, tokens, head_dim] and needs transpose(1, 2)."


def check_dense(q: Any, k: Any, v: Any, *, wrapped: bool = False) -> None:
    _check_queries(q, _DENSE, wrapped)
    _check_pair(q, {"k": k, "v": v}, _DENSE, wrapped)
    if len(k) != len(q):
        raise ContractError(f"k has batch size {len(k)}, and must have q's {len(q)}. Was only one expanded for beams?")


def check_varlen(
    q: Any, k: Any, v: Any, cu_q: Any, cu_k: Any, max_q: Any, max_k: Any, block_table: Any, *, wrapped: bool = False
) -> None:
    _check_queries(q, _VARLEN, wrapped)
    _check_pair(q, {"k": k, "v": v}, _VARLEN if block_table is None else _PAGED, wrapped)
    offsets_q = read_integers("cu_seqlens_q", cu_q, q)
    offsets_k = read_integers("cu_seqlens_k", cu_k, q, entries=len(offsets_q))
    lengths_q, lengths_k = _lengths("cu_seqlens_q", offsets_q), _lengths("cu_seqlens_k", offsets_k)
    if block_table is not None:
        _check_pages("cu_seqlens_k", lengths_k, block_table, q, k)
    elif offsets_k[-1] > len(k):
        raise ContractError(
            f"cu_seqlens_k ends at {offsets_k[-1]}, but k has {len(k)} rows, so the kernel would read out of bounds. "
            "Was the cache shortened, while the lengths still come from positions?"
        )
    if offsets_q[-1] != len(q):
        harm = "write out of bounds" if offsets_q[-1] > len(q) else "leave the last rows uninitialized"
        raise ContractError(
            f"cu_seqlens_q ends at {offsets_q[-1]}, but q has {len(q)} rows, so the kernel would {harm}. "
            "Do the lengths come from positions, and not from the new tokens?"
        )
    for name, given, lengths in (("max_seqlen_q", max_q, lengths_q), ("max_seqlen_k", max_k, lengths_k)):
        if given is not None and int(given) < max(lengths):
            raise ContractError(
                f"{name} is {int(given)}, and must be at least the longest sequence, {max(lengths)}, or the kernel "
                "skips tokens. Is it from an earlier step?"
            )
    if block_table is None and offsets_k[-1] < len(k):
        warnings.warn(
            f"cu_seqlens_k ends at {offsets_k[-1]}, but k has {len(k)} rows. The rest are ignored, which is right "
            "only for the free slots of a static cache.",
            ContractWarning,
            stacklevel=3,
        )


def check_kvcache(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    cache_seqlens: Any,
    cache_batch_idx: Any,
    cache_leftpad: Any,
    block_table: Any,
    *,
    wrapped: bool = False,
) -> None:
    _check_queries(q, _DENSE, wrapped)
    _check_pair(q, {"k_cache": k_cache, "v_cache": v_cache}, _DENSE if block_table is None else _PAGED, wrapped=False)
    batch, capacity, new = len(q), k_cache.shape[1], 0
    if k is not None or v is not None:
        _check_pair(q, {"the new k": k, "the new v": v}, _DENSE, wrapped)
        if (len(k), k.shape[2]) != (batch, k_cache.shape[2]):
            raise ContractError(f"the new k has shape {list(k.shape)}, and must have q's batch and k_cache's heads")
        if cache_seqlens is None:
            raise ContractError("cache_seqlens is missing, and must say where the new k and v go")
        for name, cache in {"k_cache": k_cache, "v_cache": v_cache}.items():
            if any(size > 1 and not stride for size, stride in zip(cache.shape, cache.stride(), strict=True)):
                raise ContractError(f"{name} is written to, and must not share memory between rows. Was it expanded?")
        new = k.shape[1]
    if cache_seqlens is None:
        lengths = [capacity * (block_table.shape[-1] if isinstance(block_table, Tensor) else 1)] * batch
    elif isinstance(cache_seqlens, int):
        lengths = [cache_seqlens] * batch
    else:
        lengths = read_integers("cache_seqlens", cache_seqlens, q, entries=batch)
    if min(lengths) < 0:
        raise ContractError(f"cache_seqlens holds {min(lengths)}, and must not be negative")
    if block_table is not None:
        if cache_batch_idx is not None or cache_leftpad is not None:
            raise ContractError("block_table cannot be combined with cache_batch_idx or cache_leftpad")
        _check_pages("cache_seqlens", [length + new for length in lengths], block_table, q, k_cache)
        return
    if max(lengths) + new > capacity:
        raise ContractError(
            f"cache_seqlens reaches {max(lengths)} and {new} tokens are new, but k_cache has a capacity of {capacity}, "
            "so the kernel would go out of bounds. Is the cache full, or was it shortened?"
        )
    _check_rows(q, k_cache, cache_batch_idx, is_written=new > 0)
    if cache_leftpad is not None:
        starts = read_integers("cache_leftpad", cache_leftpad, q, entries=batch)
        if not all(0 <= start <= length for start, length in zip(starts, lengths, strict=True)):
            raise ContractError("cache_leftpad must lie between 0 and cache_seqlens, which counts the padding too")


def _check_queries(q: Any, axes: tuple[str, ...], wrapped: bool) -> None:
    check_operand("q", q, axes, None, is_copied=wrapped)
    if axes is _DENSE and not len(q):
        raise ContractError("q has batch size 0, and must have at least one row. Were all rows filtered out?")
    if not 0 < q.shape[-1] <= MAX_HEAD_DIM:
        raise ContractError(
            f"q has head size {q.shape[-1]}, and must have 1 to {MAX_HEAD_DIM}. Are the heads still joined?"
        )


def _check_pair(q: Tensor, pair: dict[str, Any], axes: tuple[str, ...], wrapped: bool) -> None:
    k_name, v_name = pair
    k, v = (check_operand(name, tensor, axes, q, is_copied=wrapped) for name, tensor in pair.items())
    if k.shape != v.shape:
        raise ContractError(
            f"{v_name} has shape {list(v.shape)}, and must have the shape of {k_name}, {list(k.shape)}. "
            "Was only one of them shortened?"
        )
    if k.shape[-1] != q.shape[-1]:
        raise ContractError(f"{k_name} has head size {k.shape[-1]}, and must have q's {q.shape[-1]}")
    if not k.shape[-2] or q.shape[-2] % k.shape[-2]:
        raise ContractError(f"{k_name} has {k.shape[-2]} heads, which must divide q's {q.shape[-2]}. {_HEADS_FIRST}")


def _lengths(name: str, offsets: list[int]) -> list[int]:
    lengths = [stop - start for start, stop in itertools.pairwise(offsets)]
    if not lengths or offsets[0] != 0 or min(lengths) < 0:
        shown = f"{offsets[:16]}{' and more' if len(offsets) > 16 else ''}"
        raise ContractError(
            f"{name} is {shown}, and must start at 0, never decrease and have batch + 1 entries. "
            "Does it hold lengths, and not their running sum?"
        )
    return lengths


def _check_rows(q: Tensor, k_cache: Tensor, cache_batch_idx: Any, *, is_written: bool) -> None:
    if cache_batch_idx is None:
        if len(k_cache) < len(q):
            raise ContractError(f"k_cache has batch size {len(k_cache)}, and must have at least q's {len(q)}")
        return
    rows = read_integers("cache_batch_idx", cache_batch_idx, q, entries=len(q))
    if outside := [row for row in rows if not 0 <= row < len(k_cache)]:
        raise ContractError(
            f"cache_batch_idx holds {outside[0]}, but k_cache has {len(k_cache)} rows. Were rows dropped from it?"
        )
    if is_written and len(set(rows)) < len(rows):
        raise ContractError("cache_batch_idx repeats a row, so the new tokens would overwrite each other")


def _check_pages(name: str, lengths: list[int], block_table: Any, q: Tensor, k: Tensor) -> None:
    blocks, page = k.shape[:2]
    if not page or page % PAGE_MULTIPLE:
        raise ContractError(f"the paged keys have a page size of {page}, which must be a multiple of {PAGE_MULTIPLE}")
    table = read_integers("block_table", block_table, q, ndim=2, entries=len(lengths))
    for row, (length, pages) in enumerate(zip(lengths, table, strict=True)):
        if length > len(pages) * page:
            raise ContractError(
                f"{name} asks for {length} tokens in row {row}, but block_table has a capacity of {len(pages) * page}. "
                "Does the row need another block?"
            )
        if outside := [block for block in pages[: -(-length // page)] if not 0 <= block < blocks]:
            raise ContractError(
                f"block_table holds {outside[0]} in row {row}, but there are {blocks} blocks. Was it never allocated?"
            )
