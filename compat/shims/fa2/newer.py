"""The contract of FlashAttention 3 and 4. They take more dtypes, head sizes and page sizes, and raise for the rest.

So only what they take on trust is checked: alignment, lengths and indices.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .lengths import (
    check_capacity,
    check_left_padding,
    check_longest,
    check_offsets,
    check_pages,
    check_rows,
    check_stored,
    read_lengths,
)
from .tensors import ContractError, layout_problem, read_integers

# FlashAttention-2 has none of these parameters.
OWN_PARAMETERS = frozenset(("qv", "q_descale", "seqused_k", "page_table", "learnable_sink", "pack_gqa", "sm_margin"))


def check_newer(given: Mapping[str, Any]) -> None:
    """`given` has the call's arguments by name, since their order differs between versions."""
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    for name in ("q", "k", "v", "qkv", "k_cache", "v_cache"):
        # The wrapper copies a tensor whose last stride is not 1, or raises.
        if name in tensors and tensors[name].stride(-1) == 1 and (problem := layout_problem(tensors[name])):
            raise ContractError(f"{name} {problem} fa2.repair() gives a readable copy.")
    q, keys = tensors.get("q"), tensors.get("k_cache", tensors.get("k"))
    if q is None or keys is None:
        return
    table = tensors.get("page_table", tensors.get("block_table"))
    spans_q, spans_k = (
        read_lengths(name, tensors[name], q) if name in tensors else None for name in ("cu_seqlens_q", "cu_seqlens_k")
    )
    longest_q, longest_k = given.get("max_seqlen_q"), given.get("max_seqlen_k")
    # With `seqused`, a sequence may fill only the start of its span.
    check_offsets(
        spans_q,
        spans_k,
        len(q),
        len(keys) if table is None else None,
        None if "seqused_q" in tensors else longest_q,
        None if "seqused_k" in tensors else longest_k,
    )
    room_q = spans_q or [q.shape[1]] * len(q)
    rows = len(room_q)
    if "seqused_q" in tensors:
        check_capacity("seqused_q", _used("seqused_q", given, q, rows, longest_q), room_q)
    if "cache_batch_idx" in tensors:
        holder, indexed = ("k_cache", keys) if table is None else ("page_table", table)
        indices = tensors["cache_batch_idx"]
        check_rows(q, rows, indexed, indices, is_written="k" in tensors, is_copied=True, holder=holder)
        table = None if table is None else table[indices]
    room_k = spans_k or [keys.shape[1] * (1 if table is None else table.shape[-1])] * rows
    name, used = "cu_seqlens_k" if spans_k else "the call", room_k
    if "seqused_k" in tensors:
        name, used = "seqused_k", _used("seqused_k", given, q, rows, longest_k)
    elif given.get("cache_seqlens") is not None:
        name, used = "cache_seqlens", _stored_and_new(given, q, rows, is_paged=table is not None)
    if table is None:
        check_capacity(name, used, room_k)
    else:
        check_pages(name, used, table, q, keys, is_copied=True)
    if "cache_leftpad" in tensors:
        check_left_padding(tensors["cache_leftpad"], q, used, is_copied=True)


def _used(name: str, given: Mapping[str, Any], q: Tensor, rows: int, longest: Any) -> list[int]:
    lengths = read_integers(name, given[name], q, entries=rows, is_copied=True)
    check_longest(f"max_seqlen_{name[-1]}", longest, lengths)
    return lengths


def _stored_and_new(given: Mapping[str, Any], q: Tensor, rows: int, *, is_paged: bool) -> list[int]:
    stored = given["cache_seqlens"]
    if isinstance(stored, int):
        lengths = [stored] * rows
    else:
        lengths = read_integers("cache_seqlens", stored, q, entries=rows, is_copied=True)
    new = [0] * rows
    if given.get("cu_seqlens_k_new") is not None:
        new = read_lengths("cu_seqlens_k_new", given["cu_seqlens_k_new"], q, rows)
    elif given.get("k") is not None:
        new = [given["k"].shape[1]] * rows
    check_stored(lengths, new, is_paged=is_paged)
    return [length + more for length, more in zip(lengths, new, strict=True)]
