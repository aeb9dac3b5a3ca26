"""From 5.0 `_tied_weights_keys` is a dictionary that says what to tie. Before, code did the tying."""

import inspect
import re
from contextlib import suppress
from typing import Any

from transformers import PreTrainedModel

from .._inspection.callers import adapter_of, is_adapter, old_function, old_words
from .._inspection.restoring import restore_if_needed
from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE, on_each_subclass
from .._state.wrapping import wrap


class _Derived(dict[str, str]):
    """What was worked out here, as opposed to what a class says itself."""


def _ties_in_code(model: Any) -> bool:
    return written_for(type(model)).is_foreign and type(model._tied_weights_keys) is not dict


def _tie_or_clone(model: Any, target: Any, source: Any) -> None:
    target.weight = source.weight


def _tie_head(model: Any) -> None:
    if not hasattr(head := model.get_output_embeddings(), "weight"):
        return
    with suppress(NotImplementedError):  # It has no input embeddings.
        if head.weight.shape == model.get_input_embeddings().weight.shape:
            head.weight = model.get_input_embeddings().weight


def _tie_as_before(model: Any) -> None:
    own = old_function(type(model).tie_weights)
    is_wanted = getattr(model.config.get_text_config(decoder=True), "tie_word_embeddings", False)
    is_wanted = is_wanted and (written_for(type(model)).names_its_head or type(model._tied_weights_keys) is list)
    if is_wanted and (not own or "tie_weights" in old_words(own)):
        _tie_head(model)
    for part in model.modules():
        if old_function(getattr(type(part), "_tie_weights", None)):
            part._tie_weights()
    if own and "tie_weights" not in old_words(own):
        own(model)


def _shared(model: Any) -> _Derived:
    """Map each further name of a parameter to the one under which checkpoints have it."""
    listed, names = list(type(model)._tied_weights_keys or ()), dict[int, list[str]]()
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    mapping = _Derived()
    for same in names.values():
        source = min(same, key=lambda name: any(re.search(pattern, name) for pattern in listed))
        mapping.update({name: source for name in same if name != source})
    return mapping


def _expanded(stock: Any, model: Any, all_submodels: bool = False) -> Any:
    if all_submodels or not _ties_in_code(model):
        return stock(model, all_submodels)
    _tie_as_before(model)
    mapping = _shared(model)
    if mapping or model._tied_weights_keys is not None:
        note_repair("tied-keys", type(model))
        model._tied_weights_keys = mapping  # Saving reads it.
    return dict(mapping)


def _load(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """A constructor may share weights after it has called `post_init`."""
    model = next(given for given in args if isinstance(given, PreTrainedModel))
    if _ties_in_code(model):
        model.all_tied_weights_keys.update(model.get_expanded_tied_weights_keys(all_submodels=True))
    return stock(*args, **kwargs)


def _adapt_override(cls: Any) -> None:
    own = vars(cls).get("tie_weights")
    if not old_function(own) or is_adapter(own) or len(inspect.signature(own).parameters) > 1:
        return

    @adapter_of(own)
    def tie_weights(model: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            PreTrainedModel.tie_weights(model, *args, **kwargs)
        return own(model)

    MODE.patch(cls, "tie_weights", tie_weights)


def install() -> None:
    if hasattr(PreTrainedModel, "get_expanded_tied_weights_keys"):
        wrap(PreTrainedModel, "get_expanded_tied_weights_keys", _expanded)
        wrap(PreTrainedModel, "_load_pretrained_model", _load)
        on_each_subclass(PreTrainedModel, _adapt_override)
        restore_if_needed(PreTrainedModel, "tied-keys", _tie_or_clone_weights=_tie_or_clone)
