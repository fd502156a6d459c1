"""A phantom is drawn once a folder. Drawn again, it would change under another run that is reading it."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from histozoo.data.files import write_json
from histozoo.data.turns import turn


def drawn(draw: Callable[[Path], Path], folder: Path, code: str) -> Any:
    """The path that `draw` gives. It draws again if its `code` is another, or a file has been touched."""
    receipt = folder / ".drawn.json"
    with turn(folder, "drawing"):
        with suppress(OSError, ValueError, KeyError):
            done = json.loads(receipt.read_bytes())
            if done["code"] == code and all(
                _stamp(folder / name) == at for name, at in done["files"].items()
            ):
                return folder / done["data"]
        receipt.unlink(missing_ok=True)
        data = draw(folder)
        if isinstance(data, Path) and data.is_relative_to(folder):
            own = (file for file in folder.rglob("[!.]*") if file.is_file() and file.parent.name != ".locks")
            files = {str(file.relative_to(folder)): _stamp(file) for file in own}
            write_json(receipt, {"code": code, "data": data.relative_to(folder), "files": files})
        return data


def _stamp(file: Path) -> list[int]:
    return [(stat := file.stat()).st_size, stat.st_mtime_ns]
