"""Refuses a transformers from before the cache classes that the shims build on."""

import re

import transformers

_OLDEST = 4, 37

MINOR = tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2]))

if MINOR < _OLDEST:
    raise ImportError(
        "kvcompat needs transformers {}.{} or newer, and {} is installed".format(*_OLDEST, transformers.__version__)
    )
