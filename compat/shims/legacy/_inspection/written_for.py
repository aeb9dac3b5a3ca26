"""What each foreign class was written for. That is decided once, from the signs named here, and repairs read it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from transformers.cache_utils import Cache

from .._state.mode import MODE
from . import call_sites
from .age import Age, age
from .callers import is_old, is_old_module, old_function, old_parts, old_words

MASK_BUILDERS = ("create_causal_mask", "create_sliding_window_causal_mask", "create_chunked_causal_mask")

_CACHE_WORDS = {"Cache", "DynamicCache", "EncoderDecoderCache", "get_seq_length", "get_usable_length"}
_OLD_MASK_MAKERS = {
    *("_update_causal_mask", "_prepare_4d_causal_attention_mask", "_prepare_4d_causal_attention_mask_for_sdpa"),
}
_PREPARE = "prepare_inputs_for_generation"


@dataclass(frozen=True)
class WrittenFor:
    """The defaults describe a class of transformers itself, which needs no repair."""

    is_foreign: bool = False
    knows_only_tuples: bool = False
    runs_only_on_tuples: bool = False
    returns_tuples_for_none: bool = False
    makes_its_own_cache: bool = False
    makes_its_own_masks: bool = False
    calls_mask_builders: bool = False
    expects_window_buffers: bool = False
    counts_its_own_positions: bool = False
    reorders_only_tuples: bool = False
    expects_generate: bool = False
    indexes_the_interface: bool = False
    infers_causality_from_mask: bool = False
    names_its_head: bool = False
    initialises_guarded: bool = False
    initialises_unguarded: bool = False
    initialised_names: frozenset[str] = frozenset()
    is_old_config: bool = False


_STOCK = WrittenFor()
_records: WeakKeyDictionary[type, WrittenFor] = WeakKeyDictionary()


def written_for(cls: type) -> WrittenFor:
    """Ask only once the class is in use, when its file has run to the end."""
    if not is_old_module(cls.__module__):
        return _STOCK
    if (record := _records.get(cls)) is None:
        record = _records[cls] = _decide(_Code(cls))
    return record


def note_repair(change: str, cls: type) -> None:
    """Note a repair under its name in changes.toml, at the first function of the class."""
    MODE.note_repair(change, next(iter(_functions_of(cls)), None))


def _decide(code: "_Code") -> WrittenFor:
    return WrittenFor(
        is_foreign=True,
        knows_only_tuples=never_names_a_cache_object(code),
        runs_only_on_tuples=names_a_cache_object_only_to_get_rid_of_it(code),
        returns_tuples_for_none="to_legacy_cache" in code.words,
        makes_its_own_cache=builds_a_cache_class_of_its_own(code),
        makes_its_own_masks=attends_without_the_mask_builders(code),
        calls_mask_builders=not code.words.isdisjoint(MASK_BUILDERS),
        expects_window_buffers=builds_a_hybrid_cache(code),
        counts_its_own_positions="cumsum" in code.own_words,
        reorders_only_tuples=has_a_reorder_that_names_no_cache_object(code),
        expects_generate=prepares_for_or_extends_generate(code),
        indexes_the_interface=uses_the_interface_as_a_dictionary(code),
        infers_causality_from_mask=sets_is_causal_by_its_mask(code),
        names_its_head=overrides_its_head_or_lists_tied_keys(code),
        initialises_guarded=initialises_with_the_guarded_functions(code),
        initialises_unguarded=bool(code.words_of("_init_weights")) and not initialises_with_the_guarded_functions(code),
        initialised_names=frozenset(code.words_of("_init_weights")),
        is_old_config=has_a_written_constructor_and_no_rope_parameters(code),
    )


def never_names_a_cache_object(code: "_Code") -> bool:
    is_declared = vars(code.cls).get("_supports_cache_class", False)
    return not (is_declared or code.words & _CACHE_WORDS or code.cache_classes or code.updates_a_cache)


def names_a_cache_object_only_to_get_rid_of_it(code: "_Code") -> bool:
    others = set[str]().union(*(old_words(function) for function in code.functions if function.__name__ != _PREPARE))
    is_converted = "to_legacy_cache" in code.words_of(_PREPARE)
    return is_converted and bool(code.words_of("forward")) and not (others & _CACHE_WORDS or code.updates_a_cache)


def builds_a_cache_class_of_its_own(code: "_Code") -> bool:
    own = {kind.__name__ for kind in code.cache_classes if is_old_module(kind.__module__)}
    return any(own & old_words(function) for function in code.functions if function.__name__ in ("forward", _PREPARE))


def attends_without_the_mask_builders(code: "_Code") -> bool:
    return code.words.isdisjoint(MASK_BUILDERS) and (code.updates_a_cache or bool(code.words & _OLD_MASK_MAKERS))


def builds_a_hybrid_cache(code: "_Code") -> bool:
    """Its layers cut their masks to buffers that are as long as the window."""
    return code.words.isdisjoint(MASK_BUILDERS) and bool(code.words & {"HybridCache", "HybridChunkedCache"})


def has_a_reorder_that_names_no_cache_object(code: "_Code") -> bool:
    used = code.words_of("_reorder_cache")
    return bool(used) and used.isdisjoint({*_CACHE_WORDS, "reorder_cache", "layers", "key_cache", "super"})


def prepares_for_or_extends_generate(code: "_Code") -> bool:
    return bool(code.words_of(_PREPARE)) or "super" in code.words_of("generate")


def uses_the_interface_as_a_dictionary(code: "_Code") -> bool:
    """`get_interface` came with 5.1."""
    return "ALL_ATTENTION_FUNCTIONS" in code.own_words and "get_interface" not in code.own_words


def sets_is_causal_by_its_mask(code: "_Code") -> bool:
    codes = (part.__code__ for part in old_parts(getattr(code.cls, "forward", None)))
    return any(call_sites.is_set_from(own, "is_causal", "mask") for own in codes if "is_causal" in own.co_varnames)


def overrides_its_head_or_lists_tied_keys(code: "_Code") -> bool:
    listed = getattr(code.cls, "_tied_weights_keys", None)
    return bool(code.words_of("get_output_embeddings")) or (isinstance(listed, (list, tuple)) and bool(listed))


def initialises_with_the_guarded_functions(code: "_Code") -> bool:
    """From 5.0 those in transformers.initialization leave a loaded weight alone."""
    if (function := old_function(getattr(code.cls, "_init_weights", None))) is None:
        return False
    return any(getattr(value, "__name__", "") == "transformers.initialization" for value in _named_by(function))


def has_a_written_constructor_and_no_rope_parameters(code: "_Code") -> bool:
    """A configuration in the style of 5.4 only declares its fields, and gets its constructor from `dataclass`."""
    parts = old_parts(getattr(code.cls, "__init__", None))
    is_written = any("__init__" in part.__code__.co_names or "<" not in part.__code__.co_filename for part in parts)
    return is_written and "rope_parameters" not in code.own_words


def knows_rope_parameters(frame: FrameType) -> bool:
    """Tell whether the file of this code was written with 5.0's form of the RoPE settings in mind."""
    name, code = "rope_parameters", frame.f_code
    if not is_old(frame) or name in code.co_names or name in call_sites.words_in_file(code.co_filename):
        return True  # Whatever it was written for, a branch of it reads the new form.
    return age(frame, (5, 0)) is Age.NEW


class _Code:
    """A class's foreign methods, and the foreign functions and classes that those name, and so on."""

    def __init__(self, cls: type) -> None:
        self.cls, self.own_words = cls, set[str]().union(*map(old_words, _functions_of(cls)))
        self.functions: list[Any] = []
        self.cache_classes: list[type] = []
        pending: list[Any] = [cls]
        seen: dict[int, Any] = {}
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._visit(value)
        self.words = set[str]().union(*map(old_words, self.functions))
        self.updates_a_cache = any(
            call_sites.updates_a_cache(function.__code__)
            for function in self.functions
            if "update" in function.__code__.co_names
        )

    def _visit(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            if Cache in value.__mro__ or (value.__name__.endswith("Cache") and is_old_module(value.__module__)):
                self.cache_classes.append(value)
            return list(_functions_of(value))
        if type(value) is dict:  # Such as a table of attention classes.
            return [item for item in value.values() if isinstance(item, type)]
        if type(value).__name__ != "function":
            return []
        if value is not old_function(value):
            return list(old_parts(value))
        self.functions.append(value)
        return [*old_parts(value), *_named_by(value)]

    def words_of(self, method: str) -> set[str]:
        return old_words(getattr(self.cls, method, None))


def _functions_of(cls: type) -> Iterator[Any]:
    for base in cls.__mro__:
        for member in list(vars(base).values()) if is_old_module(base.__module__) else ():
            function = member.fget if isinstance(member, property) else member
            if type(function).__name__ in ("function", "staticmethod", "classmethod"):
                yield from old_parts(function)


def _named_by(function: Any) -> Iterator[Any]:
    """List what a function names in its own package, or in transformers. Other libraries do not count."""
    used, package = old_words(function), _package(function.__globals__.get("__name__"))
    values = [function.__globals__[name] for name in used if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is still empty.
            values.append(cell.cell_contents)
    for value in values:
        is_module = isinstance(value, ModuleType)
        home = _package(value.__name__ if is_module else getattr(value, "__module__", package))
        if home in (package, "transformers"):
            yield value
        if is_module and home == package:
            yield from (vars(value)[name] for name in used if name in vars(value))


def _package(module: object) -> str:
    return str(module).partition(".")[0]
