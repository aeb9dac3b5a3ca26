"""Finds a read of a setting that every configuration had before 5.0."""

import ast
import re
from collections.abc import Iterator

from .. import facts, stock
from ..queries import Code, chain_of, is_constant, keyword_of
from ..scope import Scope
from ..stock import ALL, CHANGES
from ..values import Class, Instance, Value

# Most of transformers' own configurations still have these.
_OF_MANY_MODELS = """
    add_cross_attention bos_token_id decoder_start_token_id eos_token_id is_decoder pad_token_id sep_token_id
    tie_word_embeddings
""".split()  # noqa: SIM905
_OF_HARDLY_ANY = """
    bad_words_ids cross_attention_hidden_size do_sample early_stopping finetuning_task forced_bos_token_id
    forced_eos_token_id length_penalty max_length min_length no_repeat_ngram_size num_beams num_return_sequences
    output_scores pruned_heads repetition_penalty return_dict_in_generate task_specific_params temperature
    tie_encoder_decoder top_p torchscript use_bfloat16
""".split()  # noqa: SIM905
_OF_NOTHING_ELSE = ("cross_attention_hidden_size", "pruned_heads", "tie_encoder_decoder")
_OF_ROPE = "rope_theta"
SETTINGS = frozenset([*_OF_MANY_MODELS, *_OF_HARDLY_ANY, _OF_ROPE])

_OF_A_MODEL = re.compile(r"(?i)(.*(model|lm|encoder|decoder|attn|attention)\.|(.*\.)?hf_)config(\.\w+)?")
_IN_A_MODEL = re.compile(r"(self\.)?(?!gen|peft|lora|quant)(\w+_)?config(\.\w+)?")


def note_settings(scope: Scope, node: ast.ClassDef, own: Class) -> None:
    if any(kind.name.endswith(("Config", "Args", "Arguments", "Settings")) for kind in own.lineage):
        for name in (SETTINGS | {"layer_types"}).intersection(Code(node).words):
            scope.learn(facts.Configured(name))
            scope.learn(facts.Configured(name, own.place))


def check(scope: Scope, node: ast.Attribute, receiver: Value) -> None:
    if node.attr not in scope.code.keys:  # Otherwise it asks first.
        _check_read(scope, node, node.value, node.attr, receiver)


def check_default(scope: Scope, node: ast.Call, receiver: Value) -> None:
    """Judge `getattr(config, "rope_theta", default)`. A default of None or False is a question, not a guess."""
    keys = [call.args[-1] for call in scope.code.calls("hasattr") if call.args]
    keys += [call.args[0] for call in scope.code.calls("get") if call.args]
    looks_elsewhere = any(
        is_constant(key, _OF_ROPE) for key in (*keys, *(item.slice for item in scope.code.of(ast.Subscript)))
    )
    if not is_constant(node.args[2], None, False) and not looks_elsewhere:
        _check_read(scope, node, node.args[0], _OF_ROPE, receiver)


def _check_read(scope: Scope, node: ast.expr, holder: ast.expr, name: str, receiver: Value) -> None:
    path = chain_of(holder)
    is_telling = name in _OF_NOTHING_ELSE and "config" in path and scope.knows(facts.USES_TRANSFORMERS)
    if not is_telling and not may_be_stock(scope, path):
        return
    if scope.code.mentions("rope_parameters"):
        return
    if (isinstance(receiver, Instance) and not stock.stock_bases(receiver.of)) or is_given_to_a_config(scope, name):
        return
    is_in_a_model = bool(_IN_A_MODEL.fullmatch(path)) and _is_about_a_model(scope)
    if name == _OF_ROPE:
        change, condition = CHANGES["rope-theta"], "if the configuration is one of transformers'"
        is_lost = not scope.knows(facts.Configured(name)) and not (is_in_a_model and any(_imported_configs(scope)))
    else:
        change, condition = CHANGES["config-attributes"], "unless config.json sets it"
        is_lost = _lacks(scope, receiver, name) if is_in_a_model and path.endswith("config") else False
        is_lost = is_lost or (name in _OF_HARDLY_ANY and not scope.knows(facts.Configured(name)))
    if is_lost:
        lost, has_default = ALL & ~change.works, isinstance(node, ast.Call)
        scope.report(
            node,
            f"getattr(config, {name})" if has_default else f"config.{name}",
            crashes=0 if has_default else lost,
            silent=lost if has_default else 0,
            error="AttributeError",
            change=change,
            unless=facts.Supplied(name),
            condition=condition,
        )


def is_given_to_a_config(scope: Scope, name: str) -> bool:
    return any(keyword_of(call, name) for call in scope.file.code.calls_ending("Config"))


def may_be_stock(scope: Scope, path: str) -> bool:
    """Tell whether a variable looks like a configuration that derives from transformers'."""
    value = scope.lookup(path)
    if isinstance(value, Instance) and any(base.name.endswith("Config") for base in stock.stock_bases(value.of)):
        return not stock.stock_bases(value.of)[0].module.startswith(("generation", "utils"))
    if _IN_A_MODEL.fullmatch(path) and _is_about_a_model(scope):
        return True
    return bool(_OF_A_MODEL.fullmatch(path)) and scope.knows(facts.USES_TRANSFORMERS)


def _is_about_a_model(scope: Scope) -> bool:
    classes = (value for value in scope.file.names.values() if isinstance(value, Class))
    return bool(scope.role) or any(map(stock.is_model, classes))


def _lacks(scope: Scope, receiver: Value, name: str) -> bool:
    """Only the project's own class shows what a configuration has. With no annotation, it may be any in the file."""
    classes = [receiver.of] if isinstance(receiver, Instance) else list(_imported_configs(scope))
    for found in classes:
        if not isinstance(found, Class) or not stock.is_plain_config(found):
            return False
        if any(isinstance(own, Class) and scope.knows(facts.Configured(name, own.place)) for own in found.lineage):
            return False
    return bool(classes) and (isinstance(receiver, Instance) or not scope.file.families)


def _imported_configs(scope: Scope) -> Iterator[Class]:
    for name in [name for name in scope.file.names if name.endswith("Config")]:
        if isinstance(found := scope.lookup(name), Class):
            yield found
