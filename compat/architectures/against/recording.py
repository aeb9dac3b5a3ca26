"""Saves a tiny checkpoint of a model, with what it computes on this release."""

import dataclasses
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from ..building import ready_for_checks
from ..catalog import of_folder, of_type
from ..outcomes import InconclusiveError, Kind, StoredResult, stored_result
from ..prompts import Prompt
from ..subject import TOLERANCE, Subject, tiny_subject
from ..variants import StockVariant
from ..verdicts import CHECKS, attempt

CHECKPOINT, RESULTS = "checkpoint", "results.pt"


def record(name: str, folder: Path | None, kept: Path, device: str, *, trust: bool) -> dict[str, StoredResult]:
    architecture = of_folder(folder, trust_remote_code=trust) if folder else of_type(name)
    built = tiny_subject(architecture, device)
    _vary_norms_and_biases(built.model)
    _save(built.model, folder if trust else None, kept / CHECKPOINT)
    subject = loaded(kept / CHECKPOINT, built.prompt, device, trust=trust)
    if not subject.error(subject.right, built.uncached(built.prompt)) < TOLERANCE:
        raise InconclusiveError("saving and loading changes its logits")
    outcomes = {check: attempt(CHECKS[check], StockVariant(subject)) for check in CHECKS}
    results = {
        "release": transformers.__version__,
        "prompt": {field.name: getattr(built.prompt, field.name) for field in dataclasses.fields(Prompt)},
        "logits": subject.right,
        "passed": [check for check, outcome in outcomes.items() if outcome.kind is Kind.CORRECT],
    }
    torch.save(results, kept / RESULTS)
    return {check: stored_result(outcome, outcome) for check, outcome in outcomes.items()}


def _vary_norms_and_biases(model: Any) -> None:
    """With their first values, loading could drop or reset them unseen."""
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.1 * torch.randn(weight.shape, generator=generator).to(weight)


def _save(model: Any, code: Path | None, checkpoint: Path) -> None:
    # Not by save_pretrained, which from 4.52 refuses tied weights that old code does not declare.
    checkpoint.mkdir(parents=True)
    tensors = {tensor.data_ptr(): (name, tensor) for name, tensor in reversed(model.state_dict().items())}
    unique = {name: tensor.cpu().contiguous() for name, tensor in tensors.values()}
    save_file(unique, checkpoint / "model.safetensors", {"format": "pt"})
    settings = {**json.loads(model.config.to_json_string()), "architectures": [type(model).__name__]}
    if code is not None:
        settings["auto_map"] = json.loads((code / "config.json").read_bytes()).get("auto_map")
        for path in code.glob("*.py"):
            shutil.copyfile(path, checkpoint / path.name)
    (checkpoint / "config.json").write_text(json.dumps(settings))


def _under_a_new_name(folder: Path) -> Path:
    """transformers imports a folder's code once, under the folder's name."""
    return Path(shutil.copytree(folder, tempfile.mkdtemp(prefix="m", dir=folder.parent), dirs_exist_ok=True))


def loaded(checkpoint: Path, prompt: Prompt, device: str, *, trust: bool) -> Subject:
    """Load it as a user would, since much of what breaks old code happens there."""
    checkpoint = _under_a_new_name(checkpoint)
    with torch.inference_mode(False), torch.no_grad():
        architecture = of_folder(checkpoint, trust_remote_code=trust)
        config = architecture.config_class.from_pretrained(checkpoint)
        model = ready_for_checks(architecture.model_class.from_pretrained(checkpoint, config=config), device)
    return Subject(architecture, architecture.settings, model, prompt)
