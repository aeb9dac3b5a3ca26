"""Edits for the calls that old code makes: of a model, of its parts, and of `from_pretrained`."""

import ast
import re

from ...history.keywords import CACHE_KEYWORDS
from .. import facts, stock
from ..edits import Edit, Rewrite, Splices, closing, end_of, opening, replacing, start_of, wrapped
from ..queries import chain_of, is_constant, last_name, path_of
from ..scope import Scope
from ..sites import Site
from ..stock import ALL, CHANGES
from ..values import Const, Instance, Method, Plain, Stock, Sure, Value, Written
from .common import adapter_in, before, keeps, port, written_for
from .functions import BEFORE_THE_LAST_RENAME, takes_a_cache_object

MODEL_NAME = re.compile(r"(?i)model|\.generate$|\bl?lm\b|decoder|transformer\b")

_IS_A_MODEL = re.compile(r"(?i)(model|\bl?lm|\bnet|decoder|transformer)(\.forward)?$|\.generate$")
_IS_SOMETHING_ELSE = re.compile(
    r"prepare_inputs\w*$|\.update$|(^|\.)[A-Z]\w*$|(^|\.)(get|load|build|make|create|init)_\w+$"
)
_CHOOSE_THE_DTYPE = {"torch_dtype", "dtype", "quantization_config", "load_in_8bit", "load_in_4bit"}


def without_adapter(scope: Scope, call: ast.Call) -> tuple[ast.Call, bool]:
    """Turn `called_as(model, "4.41")(ids)` into `model(ids)`, and tell whether it had that form."""
    adapter = call.func
    if isinstance(adapter, ast.Call) and adapter.args and adapter_in(scope, adapter) == "called_as":
        return ast.copy_location(ast.Call(adapter.args[0], call.args, call.keywords), call), True
    return call, False


def _called_as(scope: Scope, site: Site, releases: int) -> bool:
    return port(scope, site.node, wrapped(Rewrite.CALL, site.node.func, "called_as", written_for(scope)), releases)


def port_call(scope: Scope, site: Site, callee: Value) -> bool:
    """Attach the adapter to a call of a model, or of what may be the forward that this function replaces."""
    if not scope.keep:
        return False
    callee = None if callee is Plain.OTHER and not adapter_in(scope, site.node.func) else callee
    if not (callee is None or isinstance(callee, (Instance, Method))):
        return False
    if (
        callee is None
        and scope.adapter in (Rewrite.ATTENTION, Rewrite.LAYER)
        and _passes_its_own_arguments(scope, site)
    ):
        return bool(scope.ported) and _called_as(scope, site, ALL)
    if callee is None and _may_be_a_layer(scope, site):
        return _called_as(scope, site, CHANGES["layer-result"].works)
    if scope.role == "forward" or not _is_a_model(scope, site, callee):
        return False
    # A cache object that was passed is what comes back, on every release. Any other may be read in another function.
    is_object = stock.is_cache(site.keywords.get("past_key_values"), Sure.KNOWN)
    reads_a_cache = not is_object and scope.knows(facts.HANDLES_A_MODELS_CACHE)
    if last_name(site.node.func) == "generate":
        returns_one = reads_a_cache and site.keywords.keys() & {"return_dict_in_generate", "past_key_values"}
        return bool(returns_one) and _called_as(scope, site, before(4, 48))
    if "cache_position" in site.keywords and "position_ids" not in site.keywords:
        return _called_as(scope, site, CHANGES["cache-position"].works | before(4, 48))
    has_a_cache = reads_a_cache or (not is_object and site.keywords.get("use_cache") == Const(True))
    return has_a_cache and _called_as(scope, site, before(4, 48))


def _passes_its_own_arguments(scope: Scope, site: Site) -> bool:
    node = site.node
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    names = {path_of(getattr(value, "value", None) if isinstance(value, ast.Starred) else value) for value in given}
    has_hidden = "hidden_states" in names or "hidden_states" in site.keywords or len(node.args) <= 2
    return has_hidden and ("" in site.keywords or bool(names & set(CACHE_KEYWORDS) and len(given) > 2))


def _is_a_model(scope: Scope, site: Site, callee: Value) -> bool:
    if isinstance(callee, Method):
        is_run = callee.name in ("forward", "generate", "__call__") and callee.is_bound and not callee.owner.is_super
        return is_run and stock.is_model(callee.owner.of)
    if isinstance(callee, Instance):
        return stock.is_model(callee.of) or (callee.of.name.endswith("Model") and isinstance(callee.of, Stock))
    chain = chain_of(site.node.func)
    if _IS_SOMETHING_ELSE.search(chain) or not scope.knows(facts.USES_TRANSFORMERS):
        return False
    keywords = {*site.keywords, *getattr(site.keywords.get(""), "keys", ())}
    return bool(_IS_A_MODEL.search(chain) or keywords & {"past_key_values", "use_cache"}) or _gives_a_cache(scope, site)


def _gives_a_cache(scope: Scope, site: Site) -> bool:
    if "past_key_values" not in scope.code.attributes:
        return False
    results = {path_of(target) for target, value in scope.code.assignments if value is site.node} - {None}
    holders = (node.value for node in scope.code.of(ast.Attribute) if node.attr == "past_key_values")
    return any(holder is site.node or path_of(holder) in results for holder in holders)


def note_use_of_a_cache(scope: Scope) -> None:
    """Call this once for each file."""
    code = scope.file.code
    is_passed = any(keyword.arg == "past_key_values" for keyword in code.of(ast.keyword))
    if is_passed or "past_key_values" in code.attributes | code.keys:
        scope.learn(facts.HANDLES_A_MODELS_CACHE)


def _may_be_a_layer(scope: Scope, site: Site) -> bool:
    is_named = re.search(r"(?i)(layer|block)s?$", chain_of(site.node.func)) and len(site.arguments) == 1
    is_given_keywords = site.keywords.keys() & {"", "position_ids", "attention_mask"}
    return bool(is_named and is_given_keywords and not _hands_on(scope, site)) and scope.knows(facts.USES_TRANSFORMERS)


def _hands_on(scope: Scope, site: Site) -> bool:
    """Without an adapter of its own, a wrapper hands on new keywords, and its caller expects the new result."""
    rest = getattr(getattr(scope.node, "args", None), "kwarg", None)
    given = (path_of(keyword.value) for keyword in site.node.keywords if keyword.arg is None)
    return rest is not None and rest.arg in given and not scope.adapter


def port_module_call(scope: Scope, site: Site, base: Stock) -> Rewrite | None:
    """Attach the adapter to a call of attention or of a decoder layer. Give its kind if it suits the call."""
    if _hands_on(scope, site) or not (releases := takes_a_cache_object(base)):
        return None
    _called_as(scope, site, releases & BEFORE_THE_LAST_RENAME)
    return Rewrite.CALL


def apply_rotary_edit(site: Site, name: str) -> Edit | None:
    return wrapped(Rewrite.APPLY_ROTARY, site.node.func, "apply_rotary") if name == "apply_rotary_pos_emb" else None


def flash_keyword_edit(site: Site) -> Edit | None:
    """Turn `use_flash_attention_2=wanted` into a choice of `attn_implementation`."""
    keyword = next(found for found in site.node.keywords if found.arg == "use_flash_attention_2")
    if "attn_implementation" in site.keywords:
        return None
    value, flash = keyword.value, 'attn_implementation="flash_attention_2"'
    if is_constant(value, True, False):
        text = flash if is_constant(value, True) else "attn_implementation=None"
        return Splices(Rewrite.LOADING, (replacing(start_of(keyword), end_of(keyword), text),), value)
    opens, closes = ("(", ")") if isinstance(value, (ast.IfExp, ast.Lambda)) else ("", "")
    name = replacing(start_of(keyword), start_of(value), f"{flash} if ")
    return Splices(Rewrite.LOADING, (name, opening(value, opens), closing(value, f"{closes} else None")), value)


def port_default_dtype(scope: Scope, site: Site) -> None:
    """`from_pretrained` gave float32, and now keeps the checkpoint's dtype."""
    given, change = [*site.node.args, *site.node.keywords], CHANGES["default-dtype"]
    if not given or not keeps(scope, change.works) or site.keywords.keys() & _CHOOSE_THE_DTYPE:
        return
    has_more = "" in site.keywords
    if has_more and scope.file.code.mentions(*_CHOOSE_THE_DTYPE):
        return
    is_shadowed = scope.node is not None and "torch" in scope.code.bound_names and "torch" not in scope.names
    if is_shadowed or (has_more and not isinstance(site.keywords[""], Written)):
        scope.unresolved_use(
            site.node, "with no dtype, `from_pretrained` gave float32, and from 5.0 keeps the checkpoint's"
        )
    else:
        keyword = closing(max(given, key=end_of), ", torch_dtype=torch.float32")._replace(rank=(0, 1))
        port(scope, site.node, Splices(Rewrite.LOADING, (keyword,), site.node, imports=("torch",)), change.works)
