"""The contract of FlashAttention 3 and 4. They take more dtypes, head sizes and page sizes, and raise for the rest.

So only what they take on trust is checked: alignment, lengths and indices.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .lengths import check_capacity, check_offsets, check_pages, check_rows, read_lengths
from .tensors import ContractError, layout_fault, read_integers

# FlashAttention-2 has none of these parameters.
OWN_PARAMETERS = frozenset(("qv", "q_descale", "seqused_k", "page_table", "learnable_sink", "pack_gqa", "sm_margin"))


def check_newer(given: Mapping[str, Any]) -> None:
    """`given` has the call's arguments by name, since their order differs between versions."""
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    for name in ("q", "k", "v", "qkv", "k_cache", "v_cache"):
        # The wrapper copies a tensor whose last stride is not 1, or raises.
        if name in tensors and tensors[name].stride(-1) == 1 and (fault := layout_fault(tensors[name])):
            raise ContractError(f"{name} {fault} fa2.repair() gives a readable copy.")
    q, keys = tensors.get("q"), tensors.get("k_cache", tensors.get("k"))
    if q is None or keys is None:
        return
    table = tensors.get("page_table", tensors.get("block_table"))
    lengths_q = read_lengths("cu_seqlens_q", tensors["cu_seqlens_q"], q) if "cu_seqlens_q" in tensors else None
    lengths_k = read_lengths("cu_seqlens_k", tensors["cu_seqlens_k"], q) if "cu_seqlens_k" in tensors else None
    key_rows = len(keys) if table is None else None
    check_offsets(lengths_q, lengths_k, len(q), key_rows, given.get("max_seqlen_q"), given.get("max_seqlen_k"))
    rows = len(q) if lengths_q is None else len(lengths_q)
    name, used = _keys_used(given, q, rows)
    if table is not None and (used or lengths_k):
        check_pages(name if used else "cu_seqlens_k", used or lengths_k or [], table, q, keys, is_copied=True)
    elif used:
        check_capacity(name, used, lengths_k or [keys.shape[1]] * rows)
    if "cache_batch_idx" in tensors and table is None:
        check_rows(q, rows, keys, tensors["cache_batch_idx"], is_written="k" in tensors, is_copied=True)


def _keys_used(given: Mapping[str, Any], q: Tensor, rows: int) -> tuple[str, list[int]]:
    """Name the argument that says how many keys each row reads, and count them with the new ones."""
    name = "cache_seqlens" if "k_cache" in given else "seqused_k"
    if given.get(name) is None:
        return name, []
    stored = given[name]
    lengths = [stored] * rows if isinstance(stored, int) else read_integers(name, stored, q, 1, rows, is_copied=True)
    new = [0] * rows
    if given.get("cu_seqlens_k_new") is not None:
        new = read_lengths("cu_seqlens_k_new", given["cu_seqlens_k_new"], q, rows)
    elif "k_cache" in given and given.get("k") is not None:
        new = [given["k"].shape[1]] * rows
    return name, [length + more for length, more in zip(lengths, new, strict=True)]
