"""Builds the model that a task of the runner names."""

from pathlib import Path
from typing import Any

from .catalog import of_folder, of_type
from .routing import with_routing
from .subject import Subject, tiny_subject
from .variants import variants_of, varied


def subject_of(task: dict[str, Any], device: str, *, is_compared: bool = False) -> Subject:
    """Build the model in its variant, as it is checked or as it is compared."""
    folder = task["folder"]
    architecture = of_folder(Path(folder), trust_remote_code=task["trust"]) if folder else of_type(task["model"])
    subject = tiny_subject(architecture, device)
    if not task["variant"]:
        return with_routing(subject) if is_compared else subject
    built = varied(subject, next(found for found in variants_of(subject) if found.name == task["variant"]))
    assert built is not None
    return built
