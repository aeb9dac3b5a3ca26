"""What the scan knows of a value. None stands for nothing known."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Union

from ..history.signatures import Signature


@dataclass(frozen=True)
class Const:
    value: object


@dataclass(frozen=True)
class StockModule:
    name: str  # Within transformers.


@dataclass(frozen=True)
class Stock:
    """A class or a function of transformers."""

    module: str
    name: str


@dataclass(frozen=True)
class Foreign:
    """A name in another library, or a builtin."""

    name: str


@dataclass(frozen=True)
class OwnModule:
    path: Path  # A file, or the folder of a package.


@dataclass(frozen=True)
class OwnName:
    """A name from another of the project's files, which is read only if the name is used."""

    module: Path
    name: str


Place = tuple[Path, int]


@dataclass(frozen=True)
class Function:
    place: Place
    parameters: tuple[str, ...]  # The positional ones, `self` included.
    signature: Signature = field(compare=False)


@dataclass(frozen=True)
class Class:
    place: Place
    name: str
    bases: tuple["Value", ...] = field(compare=False)
    methods: dict[str, Function | None] = field(compare=False)  # And whatever else its body defines.
    attributes: frozenset[str] = field(compare=False)
    used_on_self: frozenset[str] = field(compare=False)

    @cached_property
    def lineage(self) -> tuple["Stock | Class", ...]:
        inherited = (lineage(base) for base in self.bases if isinstance(base, (Stock, Class)))
        return (self, *dict.fromkeys(found for line in inherited for found in line))


def lineage(owner: Stock | Class) -> tuple[Stock | Class, ...]:
    """A class and its bases, as far as the first of transformers' own."""
    return owner.lineage if isinstance(owner, Class) else (owner,)


class Sure(IntEnum):
    """Why a value is taken for an instance of its class."""

    NAMED = auto()  # Only its name, or the name of an attribute, suggests it.
    LIKELY = auto()  # It stands where transformers would put one.
    KNOWN = auto()


@dataclass(frozen=True)
class Instance:
    of: Stock | Class
    sure: Sure = Sure.KNOWN
    is_super: bool = False


@dataclass(frozen=True)
class Method:
    owner: Instance
    name: str
    is_bound: bool = True


class Plain(Enum):
    OTHER = auto()  # Not one of transformers' objects.
    SEQUENCE = auto()  # A tuple or a list, of anything but pairs.
    PAIRS = auto()  # Of (keys, values), built by the code itself.
    LAYER_ENTRY = auto()  # What iterating over a cache gives.
    KEY_LIST = auto()
    LAYER_LIST = auto()
    RESULT = auto()  # Of a model: the logits, and then the cache.


@dataclass(frozen=True)
class Items:
    """A container of one kind of thing, or with `is_record`, a tuple of just these."""

    items: tuple["Value", ...]
    is_record: bool = False


@dataclass(frozen=True)
class Written:
    """A dictionary that was written out, by those of its keys that are plain strings."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
class Output:
    """What the `forward` of a stock attention module or decoder layer returns."""

    of: Stock


@dataclass(frozen=True)
class Keywords:
    """The keywords that transformers passes to a module, or with no module, to `generate`'s helpers."""

    to: Stock | None
    is_hooks: bool = False
    is_guess: bool = False  # The project itself may have passed them.
    is_ported: bool = False  # An adapter gives them their old names.


@dataclass(frozen=True)
class Passed:
    """An argument that transformers passes on some releases. On the others it is None."""

    name: str
    mask: int


@dataclass(frozen=True)
class Names:
    """The attributes of an object, or the parameters of a function."""

    of: "Value"
    are_parameters: bool = False


@dataclass(frozen=True)
class ClassTest:
    """The result of `isinstance` on a variable, and what the variable is either way."""

    path: str
    before: "Value"
    if_true: "Value"
    if_false: "Value"


@dataclass(frozen=True)
class Split:
    """Another value on each set of releases."""

    cases: tuple[tuple[int, "Value"], ...]


Value = Union[  # noqa: UP007 (the classes above refer to it)
    Const, StockModule, Stock, Foreign, OwnModule, OwnName, Function, Class, Instance, Method, Plain, Items, Output,
    Written, Keywords, Passed, Names, ClassTest, Split, None,
]  # fmt: skip

NONE = Const(None)
MAX_VALUE_PARTS = 2000


def cases(value: Value, reach: int) -> list[tuple[int, Value]]:
    if isinstance(value, Split):
        return [(mask & reach, case) for mask, case in value.cases if mask & reach]
    return [(reach, value)]


def split(*parts: tuple[int, Value]) -> Value:
    masks: dict[Value, int] = {}
    for reach, value in parts:
        for mask, case in cases(value, reach) if reach else ():
            masks[case] = masks.get(case, 0) | mask
    return Split(tuple((mask, case) for case, mask in masks.items())) if len(masks) > 1 else next(iter(masks), None)


def settled(value: Value, reach: int) -> Value:
    """The one thing that a value is on these releases, apart from a placeholder of None."""
    if not isinstance(value, Split):
        return value
    found = [case for _, case in cases(value, reach) if case != NONE]
    return found[0] if len(found) == 1 else None


def either(one: Value, other: Value) -> Value:
    """Join two branches that the release does not decide."""
    if one == other:
        return one
    if isinstance(one, Instance) and isinstance(other, Instance):
        return one if isinstance(one.of, Stock) and one.sure <= other.sure else other
    if isinstance(one, Stock) and isinstance(other, Stock) and one.module == other.module == "masking_utils":
        return one  # The mask builders share their parameters.
    if all(isinstance(side, Items) or side in (Plain.SEQUENCE, Plain.PAIRS) for side in (one, other)):
        return Plain.PAIRS if Plain.PAIRS in (one, other) else Plain.SEQUENCE
    for placeholder, cache in ((one, other), (other, one)):
        # As `[None] * layers` is, or the pairs that some steps make of a cache.
        if placeholder in (Plain.SEQUENCE, Plain.PAIRS) and isinstance(cache, Instance):
            return cache
    for empty, full in ((one, other), (other, one)):
        if empty is None and isinstance(full, Output):  # The same call, through gradient checkpointing.
            return full
        if empty is None and isinstance(full, Items) and full.is_record and Instance in map(type, full.items):
            return full  # As in `(loss, cache) if wanted else loss`. Whoever unpacks it has the tuple.
        if empty == NONE and not isinstance(full, (Const, Split, Passed)):
            return full
    return None


def bounded(value: Value) -> Value:
    """Forget what a container holds once it is too large. A tuple of itself doubles with each line."""
    if not isinstance(value, (Items, Const, Split)):
        return value
    pending: list[object] = [value]
    for _ in range(MAX_VALUE_PARTS):
        match pending.pop():
            case Items(items=parts) | Const(value=tuple(parts)) | tuple(parts):
                pending += parts
            case Split(cases=found):
                pending += [case for _, case in found]
        if not pending:
            return value
    return None if isinstance(value, Split) else Plain.SEQUENCE


def text_of(value: Value) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None
