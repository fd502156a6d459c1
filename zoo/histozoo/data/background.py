"""Which class is tissue without a lesion. A slide is of another class if any part of it is."""

import re
from collections.abc import Iterable

_WORDS = re.compile(
    r"0|neg(ative)?|normal|benign|healthy|control|background|none|no|false|absent|(non?|not)[ _-]?"
    r"(tumou?r(al)?|cancer(ous)?|metasta.*|malignant|lesion(al)?|neoplas.*)|tumou?r[ _-]?free"
)


def is_background(name: str) -> bool:
    return bool(_WORDS.fullmatch(name.strip().casefold()))


def find_background(classes: Iterable[str]) -> str | None:
    """By its name alone."""
    found = list(filter(is_background, classes))
    return found[0] if len(found) == 1 else None
