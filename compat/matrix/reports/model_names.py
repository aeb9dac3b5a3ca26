"""Finds the model type that a name means, as people write it: "Gemma 3", a class name, or a name on the Hub."""

import difflib
import re
from collections.abc import Collection

_CLASS_ENDING = re.compile(r"(?<=\w)(For[A-Z]\w+|LMHeadModel|Model|Config)$")
_SIZE = re.compile(r"(?<![a-z0-9])\d+(\.\d+)?(x\d+)?[bm](?![a-z])")  # gemma-2b is no Gemma 2.
_MOST_SUGGESTIONS = 5


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def _by_letters(types: Collection[str]) -> dict[str, str]:
    return {"".join(_words(name)): name for name in types}


def named_type(name: str, types: Collection[str]) -> str | None:
    """Case, spaces and punctuation do not matter."""
    by_letters = _by_letters(types)
    # Gemma3ForCausalLM is the text-only model, whose type is gemma3_text.
    spellings = (name, re.sub("ForCausalLM$", "Text", name.strip()), _CLASS_ENDING.sub("", name.strip()))
    return next(filter(None, (by_letters.get("".join(_words(text))) for text in spellings)), None)


def guessed_type(name: str, types: Collection[str]) -> str | None:
    """Give the longest type within a checkpoint's name, such as `meta-llama/Llama-3.1-8B`. It may be wrong."""
    by_letters = _by_letters(types)
    parts = map(_words, _SIZE.split(name.rpartition("/")[2].lower())[:: _SIZE.groups + 1])
    runs = ("".join(words[start:stop]) for words in parts for stop in range(len(words) + 1) for start in range(stop))
    return by_letters.get(max((run for run in runs if run in by_letters), key=len, default=""))


def similar_types(name: str, types: Collection[str]) -> list[str]:
    by_letters, wanted = _by_letters(types), "".join(_words(name.rpartition("/")[2]))
    longer = [letters for letters in by_letters if wanted and letters.startswith(wanted)]
    close = dict.fromkeys([*longer, *difflib.get_close_matches(wanted, by_letters, _MOST_SUGGESTIONS)])
    return [by_letters[letters] for letters in close][:_MOST_SUGGESTIONS]


def did_you_mean(name: str, types: Collection[str]) -> str:
    close = ", ".join(f"`{found}`" for found in similar_types(name, types))
    return f"did you mean {close}?" if close else "a type is the `model_type` of a config.json"
