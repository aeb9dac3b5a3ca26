"""Checks that `from_pretrained` gives back the model that was saved.

The checks run on a model that was built in memory, so they say nothing of a user's model unless this holds.
"""

from dataclasses import replace
from typing import Any

import torch

from .building import from_pretrained, ready_for_checks
from .outcomes import BrokenModelError, InconclusiveError
from .subject import TOLERANCE, Subject, describe_error
from .weights import as_saved


def loaded_again(subject: Subject) -> Subject:
    """Give the model as loading gives it, under eager attention. Raise if that is another model, or none."""
    built = subject.rebuilt(subject.settings, "eager")
    with torch.inference_mode(False), torch.no_grad():  # Before the first pass, which may rescale weights.
        state = as_saved(built.model, {name: value.cpu().clone() for name, value in built.model.state_dict().items()})
    right = built.right
    try:
        loaded = replace(built, model=_load(built, state))
        error = built.error(loaded.right, right)
    except InconclusiveError:
        raise
    except Exception as problem:
        if _has_own_loader(type(built.model)):
            raise InconclusiveError("its own from_pretrained may need a real checkpoint") from problem
        raise BrokenModelError(f"from_pretrained raises {describe_error(problem)}") from problem
    if error > TOLERANCE:
        raise BrokenModelError("wrong logits: from_pretrained does not restore the model that was saved")
    return loaded


def _load(built: Subject, state: dict[str, torch.Tensor]) -> Any:
    config = built.architecture.configured(built.settings)
    options = {"state_dict": state, "ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = from_pretrained(type(built.model), None, config, "eager", **options)
    if report["mismatched_keys"]:
        raise InconclusiveError("shrinking gave its weights shapes that its checkpoints cannot have")
    return ready_for_checks(model, str(built.model.device))


def _has_own_loader(model_class: Any) -> bool:
    owner = next(base for base in model_class.__mro__ if "from_pretrained" in vars(base))
    return not owner.__module__.startswith("transformers.")
