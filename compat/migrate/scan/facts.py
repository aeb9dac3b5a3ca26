"""What one file can tell the scan about another. Each class is a question, and its parameter the type of the answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from .values import Method, Place, Stock, Value

FactValue = TypeVar("FactValue")
Patcher = tuple[Path, tuple[Place, ...]]  # A file, and the function in it.


class HookRole(NamedTuple):
    module: Stock | None = None
    has_kwargs: bool = False
    is_after: bool = False
    is_ported: bool = False


class Fact(Generic[FactValue]):
    pass


@dataclass(frozen=True)
class Trait(Fact[bool]):
    """Something that holds for the whole project."""

    text: str


USES_TRANSFORMERS = Trait("it imports transformers")
PASSES_CACHE_KWARGS = Trait("it gives a cache's update its own cache_kwargs")
ASKS_FOR_EAGER = Trait("it asks for eager attention")
HANDLES_A_MODELS_CACHE = Trait("it reads or passes past_key_values")
PASSES_ATTENTION_CLASSES = Trait("it puts an attention class into a sequence, or passes one to a function")
NAMES_ATTENTION_CLASSES = Trait("it has the name of an attention class in a string")


@dataclass(frozen=True)
class ImportedFrom(Fact[bool]):
    """Another file imports this name, or with `*` any name, from one of the project's modules."""

    module: Path
    name: str


@dataclass(frozen=True)
class Ported(Fact[int]):
    """The function is given to an adapter of `kvcompat.port`, as written for these releases."""

    function: Place


@dataclass(frozen=True)
class Defined(Fact[bool]):
    """One of the project's classes has this member."""

    name: str


@dataclass(frozen=True)
class DefinedByPlainClass(Fact[bool]):
    name: str


@dataclass(frozen=True)
class CalledOnSelf(Fact[bool]):
    name: str


@dataclass(frozen=True)
class Supplied(Fact[bool]):
    """The project assigns this attribute, to a cache or to something else."""

    name: str
    to_cache: bool = False


@dataclass(frozen=True)
class SuppliedToModule(Fact[bool]):
    module: str
    name: str


@dataclass(frozen=True)
class ReplacedInModule(Fact[bool]):
    module: str
    name: str


@dataclass(frozen=True)
class Replaces(Fact[bool]):
    """The project, or this one function of it, replaces the forward of a kind of module."""

    kind: str
    patcher: Patcher | None = None


@dataclass(frozen=True)
class Configured(Fact[bool]):
    """This configuration class of the project, or with none, any of them, has the setting."""

    name: str
    owner: Place | None = None


@dataclass(frozen=True)
class TiesWeights(Fact[bool]):
    """The configuration class of this name belongs to a model that lists weights to tie."""

    config: str


@dataclass(frozen=True)
class Attribute(Fact[Value]):
    owner: Place
    name: str


@dataclass(frozen=True)
class IsLoaded(Fact[bool]):
    """The class is given to `from_pretrained`, or to an Auto class."""

    owner: Place


@dataclass(frozen=True)
class Argument(Fact[Value]):
    function: Place
    parameter: str


@dataclass(frozen=True)
class IsGivenPairs(Fact[bool]):
    function: Place
    parameter: str


@dataclass(frozen=True)
class ReturnValue(Fact[Value]):
    function: Place


@dataclass(frozen=True)
class AsksFor(Fact[str]):
    """The function only tells whether its argument has the attribute of this name."""

    function: Place


@dataclass(frozen=True)
class Role(Fact[Method]):
    """The method that a function is patched in for."""

    function: Place


@dataclass(frozen=True)
class StandsIn(Fact[Method]):
    """The stock forward in whose place a stock layer calls that of the project's own module."""

    function: Place


@dataclass(frozen=True)
class IsAForward(Fact[bool]):
    function: Place


@dataclass(frozen=True)
class PatchedIn(Fact[Patcher]):
    function: Place


@dataclass(frozen=True)
class HookedAs(Fact[HookRole]):
    function: Place


@dataclass(frozen=True)
class PassesToLoader(Fact[bool]):
    """This function hands the keywords that it does not name to a model's `from_pretrained`."""

    place: Place
