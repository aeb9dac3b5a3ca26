"""Finds out, inside the test process, which transformers it has and whether that works at all."""

import importlib
import os
import sys
from importlib import metadata
from typing import Any

TORCHS_KERNEL = "PyTorch's FlashAttention-2"


def examine() -> dict[str, Any]:
    """Describe this process. Nothing here uses the shims, so a failure is the environment's."""
    found: dict[str, Any] = {"files": {}, "versions": {}, "error": "", "python": "{}.{}".format(*sys.version_info)}
    try:
        modules = {name: importlib.import_module(name) for name in ("kvcompat", "torch", "transformers")}
        found["files"] = {name: str(module.__file__) for name, module in modules.items()}
        found["versions"] = {
            "__version__": modules["transformers"].__version__,
            "metadata": metadata.version("transformers"),
        }
        torch, device = modules["torch"], os.environ["KVCOMPAT_DEVICE"]
        found["is_machine_error"] = True
        if device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
        found |= describe_platform(torch, device)
        found["is_machine_error"] = False
        _forward_pass(torch, modules["transformers"], device)
    except Exception as error:
        found["error"] = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    return found


def _forward_pass(torch: Any, transformers: Any, device: str) -> None:
    config = transformers.LlamaConfig(
        vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    logits = model(torch.tensor([[1, 2, 3]], device=device), use_cache=False).logits
    if logits.shape != (1, 3, 8) or not logits.isfinite().all():
        raise RuntimeError(f"the logits are {logits}")


def describe_platform(torch: Any, device: str) -> dict[str, str]:
    if device != "cuda":
        return {"torch": str(torch.__version__), "device": device, "kernel": "reference kernel"}
    # An emulation can change what a tensor says of itself, but not where its memory is.
    is_real = torch.empty(1, device="cuda").untyped_storage().device.type == "cuda"
    card = f"cuda ({torch.cuda.get_device_name()})" if is_real else "emulated cuda"
    return {"torch": str(torch.__version__), "device": card, "kernel": cuda_kernel(torch)}


def cuda_kernel(torch: Any) -> str:
    """Name the FlashAttention-2 kernel that the tests use on a GPU."""
    if next(iter(metadata.distributions(name="flash-attn")), None):
        return f"flash-attn {importlib.import_module('flash_attn').__version__}"
    has_own = torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability() >= (8, 0)
    return TORCHS_KERNEL if has_own else "none"
