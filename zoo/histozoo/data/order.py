"""Where ordinal classes stand, from low to high."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from histozoo.api.errors import InputError, some

_NUMBER = re.compile(r"(.*?)(\d+(?:[.,]\d+)?) ?[+%]?")
_GLOSSED = re.compile(r"()(\d+)\+?[ _:.-]+\D+")
_WHO = re.compile("p|pt|patient|case|subject|slide|core")
_MEND = "Spell each score one way, and leave it empty where an image cannot be scored."
_SCALES = (
    ("[-\N{EN DASH}]|0", r"\+", r"\+\+", r"\+\+\+", r"\+\+\+\+"),
    ("[-\N{EN DASH}]", r"\+/-|±", r"\+", r"\+\+", r"\+\+\+", r"\+\+\+\+"),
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
        places = {name.casefold(): at for at, name in enumerate(order)}
        if len(places) < len(order):
            raise InputError(f"--order names a class twice: {some(order, 12)}.")
        if left_out := [name for name in classes if name.casefold() not in places]:
            raise InputError(f"--order leaves out {some(map(repr, left_out))}, which {source} has. {_MEND}")
        return _sorted({name: places[name.casefold()] for name in classes})
    for ranks in (_by_number(classes), *(_on_scale(classes, scale) for scale in _SCALES)):
        if len(set(ranks.values())) == len(classes):
            return _sorted(ranks)
    return None


def ask_for_order(classes: Sequence[str]) -> str:
    return (
        f"The classes {some(classes, 8)} are no scale that histozoo knows. {_MEND} "
        "If all are scores, list them from low to high: --order a,b,c."
    )


def describe_scale(ranks: Mapping[str, float]) -> str:
    values = list(ranks.values())
    is_even = all(high - low == 1 for low, high in pairwise(values))
    places = "" if is_even else f", counted as {', '.join(f'{value:g}' for value in values)}"
    return f"Scale: {' < '.join(ranks)}{places}."


def _by_number(classes: Sequence[str]) -> dict[str, float]:
    """`2`, `2+` and `2 - moderate`; or `Score 2` and `grade_2`, if every class has the same word."""
    matches = [match for name in classes if (match := _NUMBER.fullmatch(name) or _GLOSSED.fullmatch(name))]
    words = {match[1].casefold().strip(" _+-") for match in matches}
    if len(words) != 1 or _WHO.fullmatch(words.pop()):
        return {}
    ranks = {
        match[0]: float(match[2].replace(",", ".")) * (-1 if match[1] == "-" else 1) for match in matches
    }
    return {} if _has_code(sorted(ranks.values())) else ranks


def _has_code(values: Sequence[float]) -> bool:
    """Whether one stands for "not scored", as -1, 9 or 99 does beside 0 to 3."""
    if len(values) < 3:
        return False
    low, gap, top = values[0], values[-1] - values[-2], values[-1]
    is_far = top >= 9 and (gap > 2 * (values[-2] - low) or (top == 9 and gap > 3))
    return is_far or low < 0 <= values[1] <= 1


def _on_scale(classes: Sequence[str], scale: Sequence[str]) -> dict[str, float]:
    steps = list(enumerate(scale))
    return {name: at for name in classes for at, step in steps if re.fullmatch(step, name, re.IGNORECASE)}


def _sorted(ranks: Mapping[str, float]) -> dict[str, float]:
    return {name: float(ranks[name]) for name in sorted(ranks, key=ranks.__getitem__)}
