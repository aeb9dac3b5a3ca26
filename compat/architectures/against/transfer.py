"""Saves a model on one release, loads it on another, and compares the two as `kvcompat diff` would."""

import dataclasses
import json
import math
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from ...differential.locating import first_module
from ...differential.modules import ModuleSketches, Sketches, module_errors
from ...differential.sizes import COMPARED_INPUTS, PADDED
from ...differential.sketches import distance, sketch
from ...differential.trace import TOLERANCE
from ..batches import COMPARED_PASSES, padded_ids
from ..building import from_pretrained, ready_for_checks
from ..catalog import Architecture, NotInReleaseError, of_folder
from ..outcomes import InconclusiveError
from ..prompts import Prompt, token_kinds_of
from ..shrinking import PAD
from ..subject import Subject

_CHECKPOINT, _RECORD = "checkpoint", "record.pt"
_LAST_BITS = 1e-6
_MOST_ROUNDING = 10 * TOLERANCE  # So that no model, however unstable, hides a large change.

Pass = tuple[Tensor, Sketches]  # Its logits and its modules.


class Record(NamedTuple):
    release: str
    prompt: dict[str, Any]
    passes: dict[str, Pass]  # Those that ran.
    rounded: dict[str, Pass]  # The same, with each weight moved by about its last bit.


class Difference(NamedTuple):
    module: str
    error: float


def save(built: Subject, kept: Path, own_code: Path | None, attention: str | None = None) -> None:
    """Keep the checkpoint, and what it computes here once it is loaded."""
    if own_code is None:
        built.model.generation_config = transformers.GenerationConfig()
        built.model.save_pretrained(kept / _CHECKPOINT)
        # 4.57 saves Qwen2-VL's special tokens in a place where it does not look for them.
        tokens = {name: value for name, value in built.settings.items() if name.endswith("_token_id")}
        config = kept / _CHECKPOINT / "config.json"
        config.write_text(json.dumps(tokens | json.loads(config.read_bytes())))
    else:
        _save_with_code(built.model, own_code, kept / _CHECKPOINT)
    subject, again = (_loaded(kept, built.prompt, attention, trust=own_code is not None) for _ in range(2))
    # What loading misses is left as NaN or drawn at random, and no other release would draw the same.
    if not (subject.right.isfinite().all() and distance(sketch(again.right), sketch(subject.right)) <= TOLERANCE):
        raise InconclusiveError(f"{transformers.__version__} does not load its own checkpoint whole")
    passes, rounded = _passes(subject), _passes(_rounded_otherwise(again))
    prompt = {field.name: getattr(built.prompt, field.name) for field in dataclasses.fields(Prompt)}
    torch.save(tuple(Record(transformers.__version__, prompt, passes, rounded)), kept / _RECORD)


def read_record(kept: Path) -> Record:
    if not (kept / _RECORD).exists():
        raise InconclusiveError("the release to compare with gave no result")
    return Record(*torch.load(kept / _RECORD, weights_only=False))


def load(kept: Path, record: Record, attention: str | None = None, *, trust: bool) -> Subject:
    return _loaded(kept, Prompt(**record.prompt), attention, trust=trust)


def difference(subject: Subject, record: Record, inputs: str) -> Difference | None:
    (old, old_modules), (new, new_modules) = record.passes[inputs], _watched(subject, inputs)
    if (error := distance(sketch(old), sketch(new))) <= TOLERANCE:
        return None
    if inputs in record.rounded and _is_rounding(record.passes[inputs], record.rounded[inputs], error, new_modules):
        return None
    first = first_module(list(module_errors(old_modules, new_modules)), error)
    return Difference(first.module if first else type(subject.model).__name__, error)


def _is_rounding(old: Pass, rounded: Pass, error: float, new_modules: Sketches) -> bool:
    """A few architectures magnify rounding a hundredfold. It starts in the last bits, and grows as noise does."""
    errors, noise = ([found.error for found in module_errors(old[1], other)] for other in (new_modules, rounded[1]))
    start, most = next(filter(None, errors), error), min(distance(sketch(old[0]), sketch(rounded[0])), _MOST_ROUNDING)
    if start > _LAST_BITS or error > most:
        return False
    is_whole = len(errors) == len(noise) == len(old[1]) == len(new_modules)
    return is_whole and all(own <= limit < math.inf for own, limit in zip(errors, noise, strict=True))


def _passes(subject: Subject) -> dict[str, Pass]:
    passes = {}
    for name in COMPARED_INPUTS:
        with suppress(Exception):  # The checks report a pass that raises.
            passes[name] = _watched(subject, name)
    return passes


def _rounded_otherwise(subject: Subject) -> Subject:
    """Change the weights in place."""
    generator = torch.Generator().manual_seed(0)
    for weight in subject.model.parameters():
        if weight.is_floating_point():
            steps = torch.randn(weight.shape, generator=generator).to(weight.device)
            weight.add_(weight * steps * torch.finfo(weight.dtype).eps)
    return subject


def _watched(subject: Subject, name: str) -> Pass:
    is_token = padded_ids(subject.prompt) != PAD if name == PADDED and not subject.prompt.source else None
    modules = ModuleSketches(subject.model, lambda _: is_token)
    with ExitStack() as hooks:
        for part in subject.model.modules():
            hooks.enter_context(part.register_forward_pre_hook(modules.keep_input, with_kwargs=True))
            hooks.enter_context(part.register_forward_hook(lambda own, _, result: modules.keep_output(own, result)))
        # A copy has no cached logits, so the pass runs under the hooks.
        return COMPARED_PASSES[name](dataclasses.replace(subject)), modules.sketches


def _save_with_code(model: Any, code: Path, checkpoint: Path) -> None:
    # Not by save_pretrained, which from 4.52 refuses tied weights that old code does not declare.
    checkpoint.mkdir(parents=True)
    tensors = {tensor.data_ptr(): (name, tensor) for name, tensor in reversed(model.state_dict().items())}
    unique = {name: tensor.cpu().contiguous() for name, tensor in tensors.values()}
    save_file(unique, checkpoint / "model.safetensors", {"format": "pt"})
    settings = {**json.loads(model.config.to_json_string()), "architectures": [type(model).__name__]}
    settings.pop("_attn_implementation_autoset", None)  # With it, 4.46 to 4.51 would load eager attention.
    settings["auto_map"] = json.loads((code / "config.json").read_bytes()).get("auto_map")
    for path in code.glob("*.py"):
        shutil.copyfile(path, checkpoint / path.name)
    (checkpoint / "config.json").write_text(json.dumps(settings))


def _loaded(kept: Path, prompt: Prompt, attention: str | None, *, trust: bool) -> Subject:
    """Load it as a user would, since much of what breaks old code happens there."""
    checkpoint = kept / _CHECKPOINT
    if trust:  # transformers imports a folder's code once, under the folder's name.
        checkpoint = Path(shutil.copytree(checkpoint, tempfile.mkdtemp(prefix="m", dir=kept), dirs_exist_ok=True))
    architecture = _architecture_of(checkpoint, trust_remote_code=trust)
    config = architecture.config_class.from_pretrained(checkpoint)
    model = from_pretrained(architecture.model_class, checkpoint, config, attention)
    with torch.inference_mode(False):
        model = ready_for_checks(model, str(prompt.ids.device))
    if prompt.image:  # A release's processor gives the inputs that its model asks for.
        prompt = dataclasses.replace(prompt, token_kinds=token_kinds_of(model))
    return Subject(architecture, architecture.settings, model, prompt)


def _architecture_of(checkpoint: Path, *, trust_remote_code: bool) -> Architecture:
    try:
        return of_folder(checkpoint, trust_remote_code=trust_remote_code)
    except NotInReleaseError:  # The text model of a larger one has a type that no auto class lists.
        name = json.loads((checkpoint / "config.json").read_bytes())["architectures"][0]
        if (model_class := getattr(transformers, name, None)) is None:
            raise
        return Architecture("causal", model_class.config_class, model_class)
