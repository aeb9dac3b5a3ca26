"""Writes docs/migration.md from the history and its changes."""

import itertools
import textwrap
from collections.abc import Callable

from ..changes.advice import advice_from
from ..changes.entries import Change, load_changes
from ..history.api import union
from ..scan import stock
from ..scan.values import Stock

_TIMELINE = stock.HISTORY.timeline
_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma2", "phi3", "olmo2", "starcoder2")
_LEGACY = {"covers": "covers it", "refuses": "refuses it", "none": "does not cover it"}

_INTRODUCTION = f"""\
# Changes in transformers

<!-- `nox -s history` makes this page from compat/migrate/changes/changes.toml and history.json. -->

What broke between transformers {_TIMELINE.releases[0]} and {_TIMELINE.releases[-1]}, oldest first, and what to
write instead. [`kvcompat scan`](scan.md#scan) finds these in your code. Releases are those of Llama;
[other models](#by-model) differ.

`nox -s migration` runs both examples of each change. In them `model` is a tiny Llama, with its `config`, its first
`layer`, that layer's `attention`, and its `rotary` module. `ids` is six tokens, and `cache` is a stock `DynamicCache`
whose one layer holds `k` and `-k`. `assert_generates` compares greedy decoding with uncached passes, and
`reloaded` saves a model and loads it again; `saved` gives the folder. `frequencies` lists a model's RoPE frequencies,
`assert_halves_positions` checks a linear scaling by 2, and `tokenizer` knows the words a and b.
"""


def _has(which: str, name: str) -> Callable[[str], int]:
    return lambda family: union(stock.member(stock.part(family, which), name))


def _given(keyword: str) -> Callable[[str], int]:
    return lambda family: stock.passed_to(stock.part(family, "attention"), keyword)


def _takes_seq_len(family: str) -> int:
    forms = stock.member(stock.part(family, "rotary"), "forward")
    return sum(mask for mask, signature in stock.signatures(forms) if signature.positional[1:2] == ("seq_len",))


def _has_flash_class(family: str) -> int:
    attention = stock.part(family, "attention")
    return stock.exists(Stock(attention.module, attention.name.replace("Attention", "FlashAttention2")))


_BY_MODEL: dict[str, Callable[[str], int]] = {
    "Rotary takes `seq_len`": _takes_seq_len,
    "`FlashAttention2` class": _has_flash_class,
    "Attention has `num_heads`": _has("attention", "num_heads"),
    "`_update_causal_mask`": _has("body", "_update_causal_mask"),
    "A layer returns a tuple": lambda family: stock.result_used_as(stock.part(family, "layer"), "tuple"),
    "Attention is given `past_key_value`": _given("past_key_value"),
}


def _breaks_at(change: Change) -> int:
    """The first release that fails after one that works, or else the first that works."""
    if not change.works:
        return _TIMELINE.only(_TIMELINE.releases[0])
    return (
        change.works + (change.works & -change.works)
    ) & ~change.works & _TIMELINE.all or change.works & -change.works


def _section(change: Change) -> list[str]:
    wrong = f" Wrong with no exception on {_TIMELINE.describe(change.silent)}." if change.silent else ""
    proof = f" In the suite: `{change.proof}`." if change.proof else ""
    limit = f" on {_TIMELINE.describe(change.legacy_on)}" if change.legacy_on else ""
    text = (
        f"`{change.name}`. The old code works on {_TIMELINE.describe(change.works)}.{wrong} "
        f"Legacy mode {_LEGACY[change.legacy]}{limit}. {advice_from(change).fix}{proof}"
    )
    code = ["```python", "# Before", change.before, "", "# After", change.after, "```"]
    return [f"### {change.title}", "", *textwrap.wrap(text, 120, break_on_hyphens=False), "", *code, ""]


def guide_text() -> str:
    lines = [_INTRODUCTION]
    for release, changes in itertools.groupby(sorted(load_changes().values(), key=_breaks_at), _breaks_at):
        first = _TIMELINE.members(release)[0]
        lines += [f"## {first.major}.{first.minor}", "", *(line for change in changes for line in _section(change))]
    rows = [["Model", *_BY_MODEL], ["---"] * (len(_BY_MODEL) + 1)]
    rows += [[name, *(_TIMELINE.describe(mask(name)) for mask in _BY_MODEL.values())] for name in _FAMILIES]
    return "\n".join([*lines, "## By model", "", *(f"| {' | '.join(row)} |" for row in rows), ""])
