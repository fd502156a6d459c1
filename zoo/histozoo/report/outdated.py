"""Rows that a later run has overtaken, after a table was corrected or a plugin edited."""

from collections.abc import Mapping
from pathlib import Path

from histozoo.data.files import digest
from histozoo.report.lines import table_id
from histozoo.report.results import Result, flags_of


def outdated(results: Mapping[str, Result], folders: Mapping[str, Path]) -> dict[str, str]:
    """By row: `data` if a later run into its folder found other data at its path, or else `code`."""
    found, latest = dict[str, str](), dict[str, object]()
    times = {row: own.get("asked") or own["finished"] for row, own in results.items()}
    for row in sorted(times, key=times.__getitem__, reverse=True):
        own = results[row]
        recipe = [table_id(own), *map(own.get, ("recipe", "precision", "seed", "fraction", "draws"))]
        recipe.append(own.get("start", {}).get("data"))
        if latest.setdefault(digest(recipe), row) != row:
            found[row] = "code"
        flags = flags_of(own) | dict.fromkeys(("data", "precision", "pretrain_data", "data_origin"))
        stored = [each["name"] for each in own["backbones"] if "stored" in each]
        task = digest([folders[row].parent, place := own["data"].get("place"), flags, own["level"], stored])
        data = own["data"]["fingerprint"], own["split"]["fingerprint"]
        if place and latest.setdefault(task, data) != data:
            found[row] = "data"
    return found
