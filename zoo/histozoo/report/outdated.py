"""Rows that a later run has overtaken, after a table was corrected or a plugin edited."""

from collections.abc import Mapping
from pathlib import Path

from histozoo.data.files import digest
from histozoo.report.lines import table_id
from histozoo.report.results import Result, flags_of


def outdated(results: Mapping[str, Result], folders: Mapping[str, Path]) -> dict[str, str]:
    """By row: `data` if its folder has a later run on the same flags and other data, or else `code`."""
    found, latest = dict[str, str](), dict[str, object]()
    for row, own in sorted(results.items(), key=lambda pair: pair[1].get("asked") or pair[1]["finished"])[
        ::-1
    ]:
        recipe = [table_id(own), *map(own.get, ("recipe", "precision", "seed", "fraction", "draws"))]
        if latest.setdefault(digest(recipe), row) != row:
            found[row] = "code"
        flags = flags_of(own) | {"precision": None, "pretrain_data": None, "data_origin": None}
        stored = [each["name"] for each in own["backbones"] if "stored" in each]
        task = digest([folders[row].parent, flags, own["level"], stored])
        data = own["data"]["fingerprint"], own["split"]["fingerprint"]
        if flags.get("data") != "DataFrame" and "suite" in flags and latest.setdefault(task, data) != data:
            found[row] = "data"
    return found
