"""Finds a setting for `generate` that is put on a model's configuration."""

import ast
import re

from .. import facts
from ..queries import path_of
from ..scope import Scope
from ..stock import CHANGES
from ..values import NONE, Value

# Whisper's configuration still has `suppress_tokens` and its kin, so those are left out.
_SETTINGS = re.compile(
    r"(max|min)_length|do_sample|early_stopping|num_(beams|return_sequences)|temperature|top_[kp]"
    r"|(repetition|length)_penalty|no_repeat_ngram_size|bad_words_ids|forced_[be]os_token_id"
)


def check(scope: Scope, target: ast.Attribute, value: Value) -> None:
    if value == NONE or not _SETTINGS.fullmatch(target.attr) or not scope.knows(facts.USES_TRANSFORMERS):
        return
    is_a_models = re.search(r"(?i)(model|lm)\.config$", path_of(target.value) or "")
    if is_a_models and scope.file.code.has_name("generat|CausalLM|Seq2Seq|Generation"):
        change, unless = CHANGES["settings-on-config"], facts.Configured(target.attr)
        condition = "if the model then generates with no generation_config"
        scope.report_change(target, "model.config", change, unless=unless, condition=condition)
