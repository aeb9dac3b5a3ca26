"""The options that `diff` and `range --same-as` share."""

from dataclasses import dataclass

DEFAULT_MAX_GIGABYTES = 4.0


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    tiny: bool = False
    short: bool = False
    max_gigabytes: float = DEFAULT_MAX_GIGABYTES

    @property
    def flags(self) -> list[str]:
        return [flag for flag, is_on in (("--tiny", self.tiny), ("--short", self.short)) if is_on]
