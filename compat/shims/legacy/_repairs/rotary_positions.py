"""`apply_rotary_pos_emb` looked up `position_ids` in tables, then ignored them, and from 5.0 does not take them."""

from ...port import apply_rotary
from .._imports.names import serve_changed


def install() -> None:
    serve_changed("apply_rotary_pos_emb", "rotary-position-ids", apply_rotary)
