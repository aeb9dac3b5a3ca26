"""Until 4.47 a model took and returned its cache as tuples, and until 4.53 a decoder layer returned a tuple."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from torch import Tensor
from transformers import cache_utils, modeling_utils
from transformers.cache_utils import DynamicCache

from .._errors import UnsupportedCacheError
from .._find import USUAL_KEYWORD
from .._view.view import view
from ._keywords import KEYWORD

# https://github.com/huggingface/transformers/pull/35235
TAKES_NO_TUPLES = hasattr(modeling_utils, "ALL_ATTENTION_FUNCTIONS")  # Both came with 4.48.


def fill(cache: Any, past_key_values: Any) -> Any:
    for layer, (keys, values, *_) in enumerate(() if past_key_values is None else past_key_values):
        if keys is not None:
            cache.update(keys, values, layer)
    return cache


def two_halves(cls: Any, layers: Any) -> Any:
    cross = [layer[2:] for layer in layers if len(layer) > 2]
    return cls(fill(DynamicCache(), layers), fill(DynamicCache(), cross))


def from_pairs(past_key_values: Any = None) -> Any:
    """Make a cache of an old tuple, which has four tensors to a layer for an encoder-decoder."""
    if past_key_values and len(past_key_values[0]) == 4:
        return two_halves(cache_utils.EncoderDecoderCache, past_key_values)
    return fill(DynamicCache(), past_key_values)


def pairs_of(cache: Any) -> Iterable[Any]:
    return view(cache).to_tuple()


def with_tuple(output: Any, cache: Any, pairs: Callable[[Any], Iterable[Any]] = pairs_of) -> Any:
    """Whoever passed a tuple got one back, and could use it twice."""
    if isinstance(output, tuple):
        return tuple(tuple(pairs(item)) if item is cache else item for item in output)
    for name, item in list(output.items()) if isinstance(output, dict) else ():
        if item is cache:
            output[name] = tuple(pairs(cache))
    return output


def with_tuple_if_plain(output: Any) -> Any:
    """A cache with other state, such as a hybrid model's, was an object on old releases too."""
    for item in list(output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else ()):
        if type(item).__name__ in ("DynamicCache", "EncoderDecoderCache"):
            with suppress(UnsupportedCacheError):
                return with_tuple(output, item)
    return output


def model_behind(callee: Any) -> Any:
    """Look through a bound method, and through a wrapper such as DataParallel."""
    owner = getattr(callee, "__self__", callee)
    return owner if hasattr(owner, "config") else getattr(owner, "module", owner)


def call_with_tuples(model: Any, /, *args: Any, past_key_values: Any = None, **kwargs: Any) -> Any:
    """Call the model as 4.47 did: it takes tuples or None, leaves them as they are, and returns new ones."""
    owner = model_behind(model)
    if not isinstance(past_key_values, (tuple, list, type(None))):
        return model(*args, **{KEYWORD: past_key_values}, **kwargs)
    if not TAKES_NO_TUPLES or not getattr(owner, "_supports_cache_class", True):
        return model(*args, **{USUAL_KEYWORD: past_key_values}, **kwargs)
    # A cache that the model makes would keep only a window, so such a model is given one.
    if past_key_values is None and (
        kwargs.get("use_cache") is False or not getattr(owner.config, "sliding_window", None)
    ):
        return with_tuple_if_plain(model(*args, **kwargs))
    is_first = not past_key_values and owner.config.is_encoder_decoder
    cache = two_halves(cache_utils.EncoderDecoderCache, ()) if is_first else from_pairs(past_key_values)
    return with_tuple(model(*args, **{KEYWORD: cache}, **kwargs), cache)


def resized(output: Any, size: int, cache: Any) -> Any:
    """Attention returned the cache as its last item until 4.47."""
    if not isinstance(output, tuple) or size == len(output):
        return output
    return output[:size] if size < len(output) else (*output, cache)


def as_the_layer_returns(result: Any, output: Any) -> Any:
    """Give a hook's result the form of the layer's own `output`."""
    if not isinstance(result, (tuple, list)):
        return result
    return result[0] if isinstance(output, Tensor) else tuple(result[: len(output)])
