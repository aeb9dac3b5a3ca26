"""Until 4.52 an attention function under a name of its own got the additive mask. Now it gets none."""

import functools
import sys
from typing import Any

from transformers import modeling_utils

from .._inspection import call_sites
from .._inspection.age import Age, age
from .._inspection.callers import old_function
from .._state.mode import MODE


def give_it_a_mask(model: Any) -> None:
    masks = getattr(sys.modules.get("transformers.masking_utils"), "ALL_MASK_ATTENTION_FUNCTIONS", None)
    name = vars(model.config).get("_attn_implementation_internal")
    if masks is None or name is None or name in masks._global_mapping:
        return
    if (function := old_function(modeling_utils.ALL_ATTENTION_FUNCTIONS.get(name))) is None:
        return
    written = age(function, (4, 53))
    # A function that adds its mask to the scores cannot have been meant to go without.
    if written is Age.OLD or (written is Age.UNKNOWN and call_sites.adds(function.__code__, "mask")):
        MODE.note_repair("registered-attention", function)
        masks._global_mapping[name] = masks["eager"]
        MODE.on_exit(functools.partial(masks._global_mapping.pop, name, None))
