"""The columns of the samples table, and the spellings that people use for them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from histozoo.api.errors import some

_ID = "(id|no|nr|num|number|code|barcode|name|submitterid)?"
# Patterns for a header's letters and digits, in lower case. An earlier one wins over a later.
_SPELLINGS = {
    "path": (
        "path",
        "(file|image|img|patch|tile)path",
        "(file|image|img)name",
        "file",
        "image",
        "(slide|wsi)(path|file)",
        "(image|img|picture|photo)(file|filename|name|id)?",
    ),
    "label": ("label", "labels", "class"),
    "split": ("split",),
    "fold": ("fold", "(k|cv)fold|fold(id|no|number)"),
    "group": ("group", "groups|groupid"),
    "patient": (f"patient{_ID}", f"(subject|participant|donor){_ID}|pid|(pt|pat)(id|no|nr)?", f"case{_ID}"),
    "core": (f"(tma)?(core|spot){_ID}",),
    "site": ("site",),
    "slide": ("slide", f"(slide|wsi){_ID}"),
    "slide_label": ("slidelabel",),
    "x": ("x", "xpx"),
    "y": ("y", "ypx"),
    "field": (f"(field|fov){_ID}",),
    "column": ("col(umn)?",),
    "row": ("row",),
    "mpp": ("mpp", "mpp[uµμ]m(px|pixel)?"),
    "annotation": ("annotation", "(annotation|outline|mask|xml|geojson)s?(path|file|filename)?"),
}
PLACING = ("field", "column", "row")  # they count only in a table of blocks
NUMERIC = ("x", "y", "mpp")
# What plugins and predictions.csv may see of a sample, beside its id.
CONTEXT = ("group", "site", "slide", "x", "y", "column", "row", "mpp")

SPLITS = {
    "train": "train(ing)?",
    "val": "val(id|idation|idate)?|dev",
    "test": "test(ing)?",
    "external": "external",
}


@lru_cache(1024)
def split_of(text: str) -> str | None:
    """The split that a cell or a folder names, as `Training` and `test_set` do."""
    named = (name for name, word in SPLITS.items() if re.fullmatch(f"({word})(set|data|images)?", _key(text)))
    return next(named, None)


def find_columns(header: Sequence[str]) -> dict[str, list[int]]:
    """For each known column, where it stands in the header: more than once is the caller's to refuse."""
    keys, found = list(map(_key, header)), dict[str, list[int]]()
    for column, patterns in _SPELLINGS.items():
        # Elsewhere a remark in brackets can change the meaning, as in `x (µm)`.
        for own in (keys, list(map(_bare_key, header))) if column in ("path", "patient") else (keys,):
            if key := next((key for pattern in patterns for key in own if re.fullmatch(pattern, key)), None):
                found.setdefault(column, [at for at, name in enumerate(own) if name == key])
    # Beside slide labels, a score is as likely a patch's quality.
    if found.keys().isdisjoint({"label", "slide_label"}) and (scores := _scores(header)):
        found["label"] = [at for at in scores if keys[at] == "score"] or scores
    return found


def describe_columns(header: Sequence[str], found: Mapping[str, int]) -> Iterator[str]:
    """The choices that the user may not expect."""
    for column, at in found.items():
        role = "group" if column == "patient" and "group" not in found else column
        if role in ("label", "group", "split") and header[at].lower() != role:
            yield f"The column {header[at]!r} is taken as the {role}."
    if "label" in found and (others := [repr(header[at]) for at in _scores(header) if at != found["label"]]):
        yield f"The labels come from {header[found['label']]!r}, and not from {some(others)}."
    is_placed = found.keys() >= {"x", "y"} or found.keys() >= {"column", "row"}
    used = [at for column, at in found.items() if is_placed or column not in PLACING]
    unused = [text for at, text in enumerate(header) if text and at not in used]
    if unused and not found.keys() & {"group", "patient"}:
        yield f"Columns not used: {some(unused, 8)}. If one holds the patient, name it 'group'."


def _scores(header: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(header) if _bare_key(name).endswith("score")]


def _bare_key(name: str) -> str:
    """Without a remark in brackets, as in `Score (0-3)`."""
    return _key(re.split(r"[(\[]", name)[0])


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def natural_key(text: str) -> tuple[list[tuple[float, str]], str]:
    """Sorts 2 before 10 and -1 before 0, and ignores letter case."""
    pieces = re.findall(r"(^-?\d+(?:\.\d+)?|\d+)|(\D+)", text.casefold())
    return [(float(number), "") if number else (float("inf"), word) for number, word in pieces], text
