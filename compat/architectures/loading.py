"""Checks that `from_pretrained` gives back the model that was saved.

The checks run on a model that was built in memory, so they say nothing of a user's model unless this holds.
"""

import re
import tempfile
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from ..differential.sizes import LONG, PADDED, PLAIN
from .batches import COMPARED_PASSES, logits_of
from .building import from_pretrained, ready_for_checks
from .generating import scores_along
from .loops import SHORT
from .outcomes import BrokenModelError, InconclusiveError
from .subject import TOLERANCE, Subject, describe_error
from .weights import as_saved

# A buffer that loading leaves unset may be read only with a cache, with padding, or in a long sequence.
_PASSES = {
    PLAIN: COMPARED_PASSES[PLAIN],
    PADDED: COMPARED_PASSES[PADDED],
    "cached": lambda subject: scores_along(subject, subject.prompt.ids, subject.prompt.lead + SHORT, 2)[0],
    LONG: COMPARED_PASSES[LONG],  # Last, since a model may rebuild a table for it, and so fill what was unset.
}
_MISMATCH = re.compile("ignore_mismatched_sizes|size mismatch for")
_PREPROCESSOR = re.compile(r"transformers.*\.(tokenization|\w*processing|feature_extraction)_")


def logits_as_loaded(subject: Subject, attention: str | None = None) -> dict[str, Tensor]:
    """Give the logits of each pass of the loaded model. Raise unless they are those of the saved one."""
    built = subject.rebuilt(subject.settings, attention)
    for weight in built.model.parameters():  # Loading rounds those that a model declares in half precision.
        weight.copy_(weight.bfloat16())
    found = logits_of(_loaded(built, attention), _PASSES)
    for name, right in logits_of(built, _PASSES).items():
        # A pass that goes wrong without loading is for the checks to report.
        if right.isfinite().all() and (name not in found or built.error(found[name], right) > TOLERANCE):
            raise BrokenModelError("wrong logits: from_pretrained does not restore the model that was saved")
    built.right  # noqa: B018  # Without this pass the model does not run at all.
    return found


def _loaded(built: Subject, attention: str | None) -> Subject:
    """Save the weights of a model that has not run yet, since a pass may rescale them, and load them."""
    config = built.architecture.configured(built.settings)
    with tempfile.TemporaryDirectory() as folder:
        save_file(_checkpoint(built.model), Path(folder, "model.safetensors"), {"format": "pt"})
        config.to_json_file(Path(folder, "config.json"), use_diff=False)
        try:
            model = _load(type(built.model), folder, config, attention)
            model = ready_for_checks(model, str(built.model.device))
        except Exception as problem:
            if _MISMATCH.search(str(problem)):  # Shrinking can do this to weights that a checkpoint fuses.
                raise InconclusiveError("from_pretrained expects other shapes than it saves") from problem
            reason = describe_error(problem).replace(folder, "")
            raise BrokenModelError(f"from_pretrained raises {reason}") from problem
    model.generation_config = built.model.generation_config
    return replace(built, model=model)


def _checkpoint(model: Any) -> dict[str, Tensor]:
    """Leave out an output layer that is tied to the embeddings, as real checkpoints do."""
    state = model.state_dict(keep_vars=True)
    with suppress(AttributeError, NotImplementedError):
        head = model.get_output_embeddings()
        if model.config.tie_word_embeddings and head.weight is model.get_input_embeddings().weight:
            del state[next(f"{name}.weight" for name, part in model.named_modules() if part is head)]
    return {name: value.detach().cpu().contiguous().clone() for name, value in as_saved(model, state).items()}


def _load(model_class: Any, folder: str, config: Any, attention: str | None) -> Any:
    try:
        return from_pretrained(model_class, folder, config, attention)
    except Exception as problem:
        if not _wants_other_files(problem):
            raise
        stock = {"from_pretrained": vars(PreTrainedModel)["from_pretrained"], "__module__": model_class.__module__}
        return from_pretrained(type(model_class.__name__, (model_class,), stock), folder, config, attention)


def _wants_other_files(problem: Exception) -> bool:
    """A model's own loader may also read a file or load a tokenizer, which the tiny checkpoint does not have."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(problem.__traceback__))
    return isinstance(problem, OSError) or any(map(_PREPROCESSOR.match, modules))
