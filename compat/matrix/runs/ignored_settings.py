"""Finds the releases that ignore part of a model's configuration, and so compute another model."""

from collections.abc import Mapping, Sequence
from typing import Any

from packaging.version import InvalidVersion, Version

from ..record.config import bundled_matrix
from ..releases import Release, minor_of
from .model_sources import ModelSource

# What `architectures/custom/settings.py` measured for one model on one release.
SettingsUse = Mapping[str, Any]

_TOLERANCE = 2e-3
# Releases that let it override the factor of YaRN are the wrong ones. `other-releases` finds those.
_LIMIT = "max_position_embeddings"


def saved_by(source: ModelSource) -> Version | None:
    """Choose the known release that is nearest to the one that saved the configuration. It reads all of it."""
    try:
        written = minor_of(Version(source.saved_by))
    except InvalidVersion:
        return None
    releases = bundled_matrix().catalog.last_patches
    return next((release for release in releases if minor_of(release) >= written), releases[-1])


def why_another_model(release: Release, uses: Mapping[Release, SettingsUse]) -> str:
    """Name a setting that has no effect here and has one on another release, whose logits differ."""
    own = uses[release]
    for other, theirs in reversed(list(uses.items())):
        ignored = [name for name in theirs["effective"] if name not in (*own["effective"], *own["needed"])]
        ignored = [name for name in ignored if name.rpartition(".")[2] != _LIMIT]
        # With equal logits the setting is only this release's default, or is given twice in two spellings.
        if ignored and not _agree(own["logits"], theirs["logits"]):
            return f"it ignores `{ignored[0]}` in config.json, which changes the logits on {other}"
        ignored = [name for name in theirs["sizes"] if name not in own["sizes"]]
        if ignored and None not in (own["weights"], theirs["weights"]) and own["weights"] != theirs["weights"]:
            return f"it ignores `{ignored[0]}` in config.json, which changes the size of the weights on {other}"
    return ""


def _agree(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> bool:
    pairs = (pair for rows in zip(first, second, strict=False) for pair in zip(*rows, strict=False))
    return all(abs(one - other) < _TOLERANCE for one, other in pairs)
