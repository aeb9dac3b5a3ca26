"""Describes one installed release: which of its modules are extracted, and what its packages export."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from .definitions import Facts, absolute_module, describe, statements

MODELS = """
    bart bloom cohere cohere2 deepseek_v3 falcon gemma gemma2 gemma3 glm glm4 gpt2 gpt_bigcode gpt_neox gpt_oss gptj
    granite llama llama4 llava mistral mixtral mpt olmo olmo2 opt phi phi3 qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3
    qwen3_moe stablelm starcoder2 t5 whisper
""".split()  # noqa: SIM905

MODEL_CLASSES = (
    r"(?!.*(Vision|Encoder|Audio)).*(Attention2?|DecoderLayer|Block|Model|RotaryEmbedding|ForCausalLM|LMHeadModel"
    r"|ForConditionalGeneration|Decoder|Stack)"
)
# Each module, with the classes whose members are recorded. Of its other names only the existence is.
_EXTRACTED = {
    r"cache_utils|masking_utils|modeling_(attn_mask|flash_attention|rope)_utils": ".*",
    r"modeling_utils": "PreTrainedModel|.*Mixin|AttentionInterface",
    r"modeling_layers": "GradientCheckpointingLayer",
    r"generation\.utils": "GenerationMixin",
    r"generation\.(?!tf_|flax_|continuous)\w+|integrations\.(flash|flex|sdpa)_attention": "",
    r"modeling_outputs|pytorch_utils|utils|utils\.(generic|import_utils)": "",
    rf"models\.({'|'.join(MODELS)})\.modeling_\1": MODEL_CLASSES,
}
# In 5.x many of these modules and names are made on import, so the source does not show whether they are there.
MADE_ON_DEMAND = re.compile(
    r"(tokenization_\w+|pipelines|distributed)(\..+)?|image_processing_utils_fast|\w+(Tokenizer|Fast|Pipeline)"
)
_LAZY_PACKAGES = ("", "generation", *(f"models.{model}" for model in MODELS))


def extract_api(root: Path) -> dict[str, Facts]:
    """`root` is the folder of the package `transformers`."""
    modules: dict[str, Facts] = {}
    sources = [
        *root.glob("*.py"),
        *(path for name in ("generation", "integrations", "utils") for path in (root / name).glob("*.py")),
    ]
    for path in [*sources, *(root / "models" / model / f"modeling_{model}.py" for model in MODELS)]:
        package = ".".join(path.parent.relative_to(root).parts)
        name = package if path.stem == "__init__" else f"{package}.{path.stem}".lstrip(".")
        detailed = next((classes for pattern, classes in _EXTRACTED.items() if re.fullmatch(pattern, name)), None)
        if detailed is not None and path.exists():
            modules[name] = described(path.read_text(encoding="utf-8"), package, detailed)
    for package in reversed(_LAZY_PACKAGES):  # The root exports what the others do.
        if root.joinpath(*package.split("."), "__init__.py").exists():
            listed = {name: form for name, form in exports(root, package).items() if can_load(form, root, modules)}
            modules[package] = {"": "module", **listed}
    modules["models"] = {"": "module", **{path.parent.name: "value" for path in root.glob("models/*/__init__.py")}}
    return modules


def can_load(export: str, root: Path, modules: dict[str, Facts]) -> bool:
    """A package may go on listing a name that its module has lost."""
    home, name = export.removeprefix("import ").split(":")
    return home not in modules or name in modules[home] or root.joinpath(*home.split("."), f"{name}.py").exists()


@lru_cache(maxsize=4096)  # Most files are the same as in the release before.
def described(source: str, package: str, detailed: str) -> Facts:
    return describe(ast.parse(source), package, lambda name: bool(re.fullmatch(detailed, name)))


def exports(root: Path, package: str) -> Facts:
    """A lazy package lists its names as strings, or leaves them to each module's `__all__`."""
    folder = root.joinpath(*package.split("."))
    source = (folder / "__init__.py").read_text(encoding="utf-8")
    found: Facts = {}
    if "define_import_structure(" in source:
        for path in sorted(folder.glob("*.py" if package else "models/**/*.py")):
            listed = re.search(r"(?ms)^__all__ = \[(.*?)\]", path.read_text(encoding="utf-8")[-20_000:])
            home = ".".join(path.relative_to(root).with_suffix("").parts)
            if listed and not path.name.startswith(("modular_", "convert_")):
                found |= {name: f"import {home}:{name}" for name in re.findall(r'"(\w+)"', listed[1])}
    quoted = set(re.findall(r'"(\w+)"', source))
    for node in statements(ast.parse(source).body, for_type_checkers=True):
        for inner, name in _lazily_listed(node):
            if "dummy" not in inner:
                found.setdefault(name, f"import {f'{package}.{inner}'.lstrip('.')}:{name}")
        # The import for type checkers names the defining module, but is sometimes forgotten.
        if isinstance(node, ast.ImportFrom) and (module := absolute_module(node, package)) and "dummy" not in module:
            found |= {alias.name: f"import {module}:{alias.name}" for alias in node.names if alias.name in quoted}
    return {name: form for name, form in found.items() if not MADE_ON_DEMAND.fullmatch(name)}


def _lazily_listed(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yield the modules and names that a statement enters in `_import_structure`."""
    entries: Iterable[tuple[ast.expr | None, ast.expr]] = ()
    match node:
        case ast.Assign([ast.Name("_import_structure")], ast.Dict(keys, values)):
            entries = zip(keys, values, strict=True)
        case (
            ast.Assign([ast.Subscript(ast.Name("_import_structure"), key)], value)
            | ast.AugAssign(ast.Subscript(ast.Name("_import_structure"), key), _, value)
            | ast.Expr(ast.Call(ast.Attribute(ast.Subscript(ast.Name("_import_structure"), key)), [value]))
        ):
            entries = [(key, value)]
    for module, listed in entries:
        for name in listed.elts if isinstance(listed, ast.List) else [listed]:
            if isinstance(module, ast.Constant) and isinstance(name, ast.Constant):
                yield str(module.value), str(name.value)
