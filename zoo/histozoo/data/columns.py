"""The columns of the samples table, and the spellings that people use for them."""

import re
from functools import lru_cache

_ID = "(id|no|nr|num|number|code|barcode|name|submitterid)?"
_SOME_SCORE = ".+score"
# Patterns for a header's letters and digits, in lower case. An earlier one wins over a later.
_SPELLINGS = {
    "path": (
        "path",
        "(file|image|img|patch|tile)path",
        "(file|image|img)name",
        "file",
        "image",
        "(slide|wsi)(path|file)",
    ),
    "label": ("label", "labels", "class", "score", _SOME_SCORE),
    "split": ("split",),
    "fold": ("fold", "(k|cv)fold|fold(id|no|number)"),
    "group": ("group", "groups|groupid"),
    "patient": (f"patient{_ID}", f"(subject|participant|donor){_ID}|(p|pt|pat)id", f"case{_ID}"),
    "core": (f"(tma)?(core|spot){_ID}",),
    "site": ("site",),
    "slide": ("slide", f"(slide|wsi){_ID}"),
    "slide_label": ("slidelabel",),
    "x": ("x",),
    "y": ("y",),
    "field": (f"(field|fov){_ID}",),
    "column": ("col(umn)?",),
    "row": ("row",),
    "mpp": ("mpp",),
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
    key = _key(text)
    return next(
        (name for name, word in SPLITS.items() if re.fullmatch(f"({word})(set|data|images)?", key)), None
    )


def find_columns(header: list[str]) -> dict[str, list[int]]:
    """For each known column, where it stands in the header: more than once is the caller's to refuse."""
    keys = [_key(name) for name in header]
    found = {}
    for column, patterns in _SPELLINGS.items():
        if key := next((key for pattern in patterns for key in keys if re.fullmatch(pattern, key)), None):
            found[column] = [at for at, name in enumerate(keys) if name == key]
    if "label" in found and re.fullmatch(_SOME_SCORE, keys[found["label"][0]]):  # none is the first choice
        found["label"] = score_columns(header)
    if "slide_label" in found and set(found.get("label", ())) & set(score_columns(header)):
        del found["label"]  # beside slide labels, a score is as likely a patch's quality
    return found


def score_columns(header: list[str]) -> list[int]:
    return [at for at, name in enumerate(header) if _key(name).endswith("score")]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def natural_key(text: str) -> tuple[list[tuple[float, str]], str]:
    """Sorts 2 before 10 and -1 before 0, and ignores letter case."""
    pieces = re.findall(r"(^-?\d+(?:\.\d+)?|\d+)|(\D+)", text.casefold())
    return [(float(number), "") if number else (float("inf"), word) for number, word in pieces], text
