"""From 5.24 `generate` looks for the cache only under `cache`. An output class of a model's own has an older name."""

from typing import Any

from ..._find import USUAL_KEYWORD
from .._written_for import note_repair

_OTHER_NAMES = ("cache_params", "state", "mems", "past_buckets_states")


def pass_cache_on(outputs: Any, model_kwargs: dict[str, Any], keyword: str) -> None:
    if keyword == USUAL_KEYWORD or not isinstance(outputs, dict) or dict.__contains__(outputs, keyword):
        return
    for name in (USUAL_KEYWORD, *_OTHER_NAMES):
        if (cache := dict.get(outputs, name)) is not None:
            note_repair("output-field", type(outputs))
            model_kwargs[keyword if name == USUAL_KEYWORD else name] = cache
