"""The columns of the samples table, and the spellings that people use for them."""

import re

# Earlier spellings win: a table with both `group` and `patient` is grouped by `group`.
SPELLINGS = {
    "path": ("path", "file_path", "image_path", "filename", "file", "image"),
    "label": ("label", "labels", "class"),
    "split": ("split",),
    "fold": ("fold",),
    "group": ("group", "group_id", "patient", "patient_id", "case", "case_id"),
    "site": ("site",),
    "slide": ("slide", "slide_id"),
    "slide_label": ("slide_label",),
    "x": ("x",),
    "y": ("y",),
    "mpp": ("mpp",),
}
NUMERIC = ("x", "y", "mpp")
# What plugins and predictions.csv may see of a sample, beside its id.
CONTEXT = ("group", "site", "slide", "x", "y", "mpp")

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "external": "external",
}


def find_columns(header: list[str]) -> dict[str, list[int]]:
    """For each known column, where it stands in the header: more than once is the caller's to refuse."""
    keys = [_key(name) for name in header]
    found = {}
    for column, spellings in SPELLINGS.items():
        if key := next((key for key in map(_key, spellings) if key in keys), None):
            found[column] = [at for at, name in enumerate(keys) if name == key]
    return found


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).lower()


def natural_key(text: str) -> tuple[list[tuple[float, str]], str]:
    """Sorts 2 before 10 and -1 before 0, and ignores letter case."""
    pieces = re.findall(r"(^-?\d+(?:\.\d+)?|\d+)|(\D+)", text.casefold())
    return [(float(number), "") if number else (float("inf"), word) for number, word in pieces], text
