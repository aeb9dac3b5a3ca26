"""The release that code was written for."""

import re

Minor = tuple[int, int]


def minor_of(text: str) -> Minor:
    # As a number, 4.40 would be 4.4.
    if not isinstance(text, str) or not (found := re.fullmatch(r"v?([3-9])\.(\d{1,3})(\.\w+)*", text.strip())):
        raise ValueError(f'written_for takes a release of transformers as text, such as "4.37", not {text!r}')
    return int(found[1]), int(found[2])
