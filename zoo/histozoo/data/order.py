"""Where ordinal classes stand, from low to high."""

import re
from collections.abc import Mapping, Sequence

from histozoo.api.errors import InputError, some

_NUMBER = re.compile(r"(.*?)(\d+(?:[.,]\d+)?) ?[+%]?")
_SCALES = (
    ("-|0", r"\+", r"\+\+", r"\+\+\+", r"\+\+\+\+"),
    ("-", r"\+/-|±", r"\+", r"\+\+", r"\+\+\+", r"\+\+\+\+"),
    ("0", "i", "ii", "iii", "iv", "v"),
    (
        "neg(ative)?|none|absent|not detected",
        "weak|low|mild",
        "moderate|medium|intermediate",
        "strong|high|severe",
    ),
    ("neg(ative)?", "equivocal|borderline", "pos(itive)?"),
)


def find_ranks(classes: Sequence[str], order: Sequence[str], source: str) -> dict[str, float] | None:
    """Each class's place on its scale, lowest first. None where neither `order` nor the names tell.

    A step that the data lacks keeps its room: with HER2's 0, 1+ and 3+, the last two are two apart.
    """
    if order:
        if len(set(order)) < len(order):
            raise InputError(f"--order names a class twice: {some(order, 12)}.")
        if left_out := [name for name in classes if name not in order]:
            raise InputError(f"--order leaves out {some(map(repr, left_out))}, which {source} has.")
        return _sorted({name: order.index(name) for name in classes})
    for ranks in (_by_number(classes), *(_on_scale(classes, scale) for scale in _SCALES)):
        if len(set(ranks.values())) == len(classes):
            return _sorted(ranks)
    return None


def ask_for_order(classes: Sequence[str]) -> str:
    return f"The names {some(classes, 8)} do not tell their order. List them from low to high: --order a,b,c."


def _by_number(classes: Sequence[str]) -> dict[str, float]:
    """`2`, `2+`, `Score 2` and `grade_2`, if every class has the same word."""
    matches = [match for name in classes if (match := _NUMBER.fullmatch(name))]
    if all(match[1] in ("", "-", "+") for match in matches):
        return {match[0]: float(match[1] + match[2].replace(",", ".")) for match in matches}
    words = {match[1].casefold().strip(" _-") for match in matches}
    return {match[0]: float(match[2].replace(",", ".")) for match in matches} if len(words) == 1 else {}


def _on_scale(classes: Sequence[str], scale: Sequence[str]) -> dict[str, float]:
    steps = list(enumerate(scale))
    return {name: at for name in classes for at, step in steps if re.fullmatch(step, name, re.IGNORECASE)}


def _sorted(ranks: Mapping[str, float]) -> dict[str, float]:
    return {name: float(ranks[name]) for name in sorted(ranks, key=ranks.__getitem__)}
