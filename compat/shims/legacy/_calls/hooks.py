"""Gives a torch hook the keywords and the result that it was written for."""

import inspect
from typing import Any

from torch import Tensor

from ..._find import find_cache
from ...port._keywords import under_one_name
from ...port._parts import BARE_SINCE
from ...port._tuples import as_the_layer_returns
from .._call_repairs import cache_half
from .._inspection import call_sites
from .._inspection.age import Age, age
from .._inspection.callers import old_function, words, wrapped_chain
from .._inspection.keywords import AnyKeyword
from .._state import passes
from .._state.mode import MODE
from .forwards import as_tuple
from .layer_results import Watched, is_bare, wants_a_tuple


def _size_of_output(hook: Any, position: int) -> int | None:
    name = list(inspect.signature(hook).parameters)[position : position + 1]
    codes = (part.__code__ for part in wrapped_chain(hook))
    code = next((code for code in codes if set(name) & set(code.co_varnames[: code.co_argcount])), None)
    return None if code is None else call_sites.size_of_argument(code, name[0])


class AdaptedHook:
    """An object and not a closure, so that a copy of the model gets copies of its hooks."""

    def __init__(self, hook: Any, *, takes_kwargs: bool, is_before: bool) -> None:
        self.hook, self._takes_kwargs, self._is_before = hook, takes_kwargs, is_before
        self._size = None if is_before else _size_of_output(hook, 2 + takes_kwargs)
        self._names_position = "cache_position" in words(hook)

    def __call__(self, module: Any, args: Any, *rest: Any) -> Any:
        if not MODE.is_on:
            return self.hook(module, args, *rest)
        kwargs = rest[0] if self._takes_kwargs else {}
        shown = self._keywords(args, kwargs)
        given = [shown] if self._takes_kwargs else []
        if not self._is_before:
            return self._after(module, args, given, rest[-1], find_cache(args, kwargs))
        result = self.hook(module, args, *given)
        if not self._takes_kwargs:
            return result
        new_args, new = (args, shown) if result is None else result
        new = under_one_name(new, shown.keyword)
        if "cache_position" not in kwargs:
            new.pop("cache_position", None)
        return new_args, new

    def _keywords(self, args: Any, kwargs: dict[str, Any]) -> AnyKeyword:
        shown = AnyKeyword(kwargs)
        tokens = passes.new_tokens({"hidden_states": args[0], **kwargs} if args else kwargs)
        # A hook on the whole model runs outside its pass.
        running = passes.current.get() or (passes.generation.get() and passes.begin(kwargs, find_cache(args, kwargs)))
        if self._takes_kwargs and "cache_position" not in kwargs and tokens is not None and running:
            shown["cache_position"] = passes.cache_position(tokens.shape[1], tokens.device, running)
            if self._names_position:
                MODE.note("the keyword cache_position", old_function(self.hook))
        return shown

    def _after(self, module: Any, args: Any, given: list[Any], output: Any, cache: Any) -> Any:
        size, hook = self._size, old_function(self.hook)
        if size is None and is_bare(module, output):
            if (written := age(hook, BARE_SINCE)) is Age.OLD:
                size = call_sites.ANY_SIZE
            elif written is Age.UNKNOWN and not call_sites.tests_for_tuples(hook.__code__):
                result = self.hook(module, args, *given, output.as_subclass(Watched))
                return result.plain() if isinstance(result, Watched) else result
        is_a_row = isinstance(output, Tensor) and size == call_sites.FIRST_ITEM and not wants_a_tuple(hook)
        if size is None or is_a_row or isinstance(output, dict):
            return self.hook(module, args, *given, output)
        cache = passes.running_cache() if cache is None else cache
        shown = as_tuple(output, size, cache_half.as_returned(module, cache, given[0] if given else {}), {})
        if shown is not output:
            MODE.note("a layer's result as a tuple", old_function(self.hook))
        result = self.hook(module, args, *given, shown)
        return result if shown is output else as_the_layer_returns(result, output)


def adapt_hooks(module: Any) -> None:
    tables = (
        (module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs, True),
        (module._forward_hooks, module._forward_hooks_with_kwargs, False),
    )
    for hooks, with_kwargs, is_before in tables:
        for key, hook in list(hooks.items()):
            if not isinstance(hook, AdaptedHook) and old_function(hook) is not None:
                hooks[key] = AdaptedHook(hook, takes_kwargs=key in with_kwargs, is_before=is_before)


def restore_hooks(module: Any) -> None:
    for hooks in (module._forward_pre_hooks, module._forward_hooks):
        hooks.update({key: hook.hook for key, hook in hooks.items() if isinstance(hook, AdaptedHook)})
