"""Copies a model's files out of an old transformers, as the authors of remote code do. No copy is ever committed."""

import re
from pathlib import Path

_NOT_FOR_TORCH = re.compile(r"_(tf|flax)_|^(__init__|convert|modular|tokenization|\w*processing|feature_extraction)")
_OPTIONAL_IMPORT = re.compile(r"(?m)^( +)(from (?:mamba|causal_conv1d|fla\b)\S* import (?:\([^)]*\)|.*))")


def copy_model(package: Path, model: str, folder: Path, *, renamed: bool = True) -> None:
    """`package` is the folder of the old `transformers`. With `renamed`, each model type begins with `copied_`."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in (package / "models" / model).glob("*.py"):
        if _NOT_FOR_TORCH.search(path.name):
            continue
        text = path.read_text(encoding="utf-8")
        for dots, home in (
            (r"\.\.\. ", "transformers "),
            (r"\.\.\.", "transformers."),
            (r"\.\.", "transformers.models."),
        ):
            text = re.sub(rf"(?m)^(\s*from ){dots}", rf"\g<1>{home}", text)
        text = re.sub(r"from \.(?=tokenization)", f"from transformers.models.{model}.", text)
        # Old releases refuse remote code that imports a missing package anywhere outside `try`.
        text = _OPTIONAL_IMPORT.sub(r"\1try:\n\1    \2\n\1except ImportError:\n\1    raise", text)
        if renamed:
            text = re.sub(r'(?m)^(    model_type = ")', r"\1copied_", text)
        (folder / path.name).write_text(text, encoding="utf-8")
