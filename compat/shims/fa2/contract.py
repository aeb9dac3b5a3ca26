"""How the inputs of each FlashAttention-2 entry point must agree.

`wrapped` says that the inputs will pass through flash-attn's Python wrapper, which copies some.
"""

from typing import Any

from torch import Tensor

from .lengths import check_left_padding, check_offsets, check_pages, check_rows, check_stored, read_lengths
from .tensors import ContractError, check_operand, read_integers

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
    lengths_q = read_lengths("cu_seqlens_q", cu_q, q)
    lengths_k = read_lengths("cu_seqlens_k", cu_k, q, len(lengths_q))
    if block_table is not None:
        _check_page_size(k)
        check_pages("cu_seqlens_k", lengths_k, block_table, q, k, is_copied=False)
    check_offsets(lengths_q, lengths_k, len(q), len(k) if block_table is None else None, max_q, max_k)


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
    if isinstance(block_table, Tensor):
        capacity *= block_table.shape[-1]
    if new and q.shape[1] > capacity:
        raise ContractError(f"q has {q.shape[1]} tokens, and with new keys must fit the capacity of {capacity}")
    if cache_seqlens is None:
        lengths = [capacity] * batch
    elif isinstance(cache_seqlens, int):
        if len(k_cache) != batch:
            raise ContractError(
                f"cache_seqlens is an int, which flash-attn 2.8 repeats for the {len(k_cache)} rows or blocks of "
                f"k_cache, and must have q's batch size {batch}. Give a tensor."
            )
        lengths = [cache_seqlens] * batch
    else:
        lengths = read_integers("cache_seqlens", cache_seqlens, q, entries=batch)
    check_stored(lengths, [new] * batch, is_paged=block_table is not None)
    if block_table is not None:
        if cache_batch_idx is not None or cache_leftpad is not None:
            raise ContractError("block_table cannot be combined with cache_batch_idx or cache_leftpad")
        _check_page_size(k_cache)
        check_pages("cache_seqlens", [length + new for length in lengths], block_table, q, k_cache, is_copied=wrapped)
        return
    if max(lengths) + new > capacity:
        raise ContractError(
            f"cache_seqlens reaches {max(lengths)} and {new} tokens are new, but k_cache has a capacity of {capacity}, "
            "so the kernel would go out of bounds. Is the cache full, or was it shortened?"
        )
    if cache_batch_idx is not None:
        check_rows(q, batch, k_cache, cache_batch_idx, is_written=new > 0, is_copied=wrapped)
    elif len(k_cache) < batch:
        raise ContractError(f"k_cache has batch size {len(k_cache)}, and must have at least q's {batch}")
    if cache_leftpad is not None:
        check_left_padding(cache_leftpad, q, lengths, is_copied=False)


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


def _check_page_size(k: Tensor) -> None:
    if not (page := k.shape[1]) or page % PAGE_MULTIPLE:
        raise ContractError(f"the paged keys have a page size of {page}, which must be a multiple of {PAGE_MULTIPLE}")
