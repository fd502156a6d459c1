"""pictures.html: where the pictures of a run lie, for a page that stays with the user."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

FOLDER, PREVIEWS = "pictures", "tissue"
HEAT_MAPS, COLOUR_MAPS, EXPLAINED = "heat-maps.jpg", "maps.jpg", "grad-cam.jpg"
MISTAKES = "mistakes.jpg"


def find_pictures(out: Path, folders: Mapping[str, Path]) -> dict[str, dict[str, list[tuple[str, str]]]]:
    """By row, and under "" for the tissue previews: the `sheets` and `slides`, each a name and an address.

    A board that is written elsewhere than its results shows none of them.
    """

    def listed(folder: Path) -> list[tuple[str, str]]:
        files = sorted(folder.glob("[!.]*.jpg"))
        return [(file.stem, quote(os.fsencode(file.relative_to(out).as_posix()))) for file in files]

    own = {row: out / "results" / row / FOLDER for row in folders}
    found = {
        row: {"sheets": listed(folder), "slides": listed(folder / "slides")} for row, folder in own.items()
    }
    found[""] = {"sheets": [], "slides": listed(out / PREVIEWS)}
    return {row: kinds for row, kinds in found.items() if any(kinds.values())}
