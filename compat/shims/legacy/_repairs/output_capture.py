"""`check_model_inputs` collected hidden states and attention weights until 5.1. Now it only fills in defaults."""

from importlib.util import find_spec
from typing import Any

from .._imports.names import serve_changed
from .._imports.old_values import VALUES
from .._inspection.callers import wrapped_chain


def check_model_inputs(func: Any = None, **options: Any) -> Any:
    from transformers.utils import generic, output_capturing

    if func is None:
        return lambda func: check_model_inputs(func, **options)
    if all(part.__globals__ is not vars(output_capturing) for part in wrapped_chain(func)):
        func = output_capturing.capture_outputs(func, **options)
    return generic.merge_with_config_defaults(func)


def install() -> None:
    if find_spec("transformers.utils.output_capturing"):
        serve_changed("check_model_inputs", "check-model-inputs", lambda stock: check_model_inputs)
        VALUES["check_model_inputs"] = check_model_inputs  # 5.2 and 5.3 lack the name.
