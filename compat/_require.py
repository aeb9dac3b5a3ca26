"""`require`: answers at run time from supported.json, which `kvcompat pin --write` derives from the results."""

import difflib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

PATH = Path(__file__).with_name("supported.json")
PASS, FAIL, STALE, NOT_RUN = "pass", "fail", "stale", "not run"
# Ends the name of an encoder-decoder type's decoder, where that also runs alone.
DECODER_ALONE = ":causal"

_SYNONYMS = {"left-padding": "padding", "padding": "left-padding"}


class UnsupportedReleaseError(RuntimeError):
    """The feature was measured on the installed transformers, and does not work there."""


class UntestedReleaseWarning(UserWarning):
    """The feature has not been measured on the installed transformers."""


class Support(NamedTuple):
    verdict: str  # STALE is a pass that was measured with other code.
    reason: str = ""


def require(feature: str, *, model: Any = None) -> None:
    """Raise if `feature` is known not to work on the installed transformers, and warn if that is not known.

    With `model`, which is a model, a configuration or a model type, the answer is for that architecture.
    """
    name = _known_name(feature, _stored()["features" if model is None else "checks"])
    installed = _installed_version()
    release = _as_release(installed)
    if model is None:
        known, subject = _of_feature(name), ""
        same_minor = [other for other in known if release and other.release[:2] == release.release[:2]]
        hint = f"; on {same_minor[-1]} the result is: {known[same_minor[-1]].verdict}" if same_minor else ""
    else:
        model_type, known, hint = _of_model(name, model, installed)
        subject = f" for {model_type}"
    found = known.get(release) if release else None
    if release and found and found.verdict == FAIL:
        problem = f"`{name}` does not work{subject} on transformers {installed}: {found.reason.rstrip('.')}."
        raise UnsupportedReleaseError(f"{problem} {_nearest(release, known)}")
    if not found or found.verdict != PASS:
        if found:
            hint = " with this code of kvcompat" if found.verdict == STALE else f": {found.reason}"
        message = f"`{name}` has not been measured{subject} on transformers {installed}{hint}"
        warnings.warn(message, UntestedReleaseWarning, stacklevel=2)


@cache
def _stored() -> Any:
    return json.loads(PATH.read_bytes())


def _known_name(feature: str, names: Iterable[str]) -> str:
    name = str(feature).strip().lower()
    for spelling in (name, _SYNONYMS.get(name, name)):
        if spelling in names:
            return spelling
    choices = f"choose from {', '.join(names)}"
    raise ValueError(f"unknown feature {feature!r}; {_similar(name, names) or choices}")


def _similar(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"did you mean `{close[0]}`?" if close else ""


def _by_release(spans: list[list[int]], releases: list[str]) -> Iterator[tuple[Version, int]]:
    """Each span is the index of its first release, that of its last, and the number that they share."""
    return ((Version(text), number) for first, last, number in spans for text in releases[first : last + 1])


def _of_feature(name: str) -> dict[Version, Support]:
    stored = _stored()
    numbers = _by_release(stored["features"][name], stored["releases"])
    return {release: Support(*stored["answers"][number]) for release, number in numbers}


def _of_model(check: str, model: Any, installed: str) -> tuple[str, dict[Version, Support], str]:
    """Give the model's type, its results, and what to say if the installed release is not among them."""
    stored, (name, is_stock) = _stored(), _type_of(model)
    if name not in stored["models"]:
        name = name.removesuffix(DECODER_ALONE)
    if not is_stock or name not in stored["models"]:
        similar = isinstance(model, str) and _similar(name, stored["models"])
        return name, {}, f"; {similar or 'measure it with `kvcompat models --model`'}"
    rows, column = _by_release(stored["models"][name], stored["model_releases"]), stored["checks"].index(check)
    known = {release: Support(*stored["answers"][stored["rows"][row][column]]) for release, row in rows}
    return name, known, f"; run: kvcompat models {installed} --model {name}"


def _type_of(model: Any) -> tuple[str, bool]:
    """Also tell whether it runs on transformers' own code. Code from the Hub may reuse a stock model's type."""
    if isinstance(model, str):
        return model.strip().lower(), True
    config = getattr(model, "config", model)
    if not isinstance(name := getattr(config, "model_type", None), str):
        raise TypeError(f"model must be a model, a configuration or a model type, not {type(model).__name__}")
    is_stock = not any(type(part).__module__.startswith("transformers_modules") for part in (model, config))
    return name if getattr(config, "is_encoder_decoder", False) else name + DECODER_ALONE, is_stock


def _nearest(release: Version, known: dict[Version, Support]) -> str:
    good = [other for other, found in known.items() if found.verdict in (PASS, STALE)]
    nearest = [*[other for other in good if other < release][-1:], *[other for other in good if other > release][:1]]
    return f"Nearest releases with it: {', '.join(map(str, nearest))}." if nearest else "No measured release has it."


def _installed_version() -> str:
    try:
        return str(getattr(sys.modules.get("transformers"), "__version__", None) or metadata.version("transformers"))
    except metadata.PackageNotFoundError:
        raise ModuleNotFoundError("require needs transformers, which is not installed", name="transformers") from None


def _as_release(installed: str) -> Version | None:
    try:
        return Version(installed)
    except InvalidVersion:
        return None
