"""A leaderboard, built from result files alone."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from histozoo.api.errors import InputError, describe, suggest
from histozoo.api.recipe import Recipe
from histozoo.data.files import write_text
from histozoo.report.gallery import find_pictures
from histozoo.report.page import page
from histozoo.report.predictions import read_predictions
from histozoo.report.results import PREDICTIONS, Result, find_results, read_result
from histozoo.report.sections import Section, sections
from histozoo.report.spreadsheet import write_csv
from histozoo.report.text import markdown, terminal


@dataclass(frozen=True)
class Failure:
    recipe: Recipe
    error: Exception

    @property
    def reason(self) -> str:
        return describe(self.error)

    def __str__(self) -> str:
        return f"{self.recipe}: {self.reason}"


@dataclass(frozen=True, repr=False)
class Board:
    results: Mapping[str, Result]
    """Each row's result.json, by row id."""
    folders: Mapping[str, Path]
    failures: Sequence[Failure] = field(default=())
    """Rows that failed in the run that returned this board."""
    page: Path | None = None
    gallery: Path | None = None
    """The page of heat maps, Grad-CAM and tissue previews, where there are any."""

    @cached_property
    def _sections(self) -> list[Section]:
        return sections(self.results.values(), self.folders)

    def to_pandas(self) -> pd.DataFrame:
        """What leaderboard.csv holds. Comparable rows stand together, best first."""
        return pd.DataFrame([line for section in self._sections for line in section.lines])

    def predictions(self, row: str, level: str | None = None) -> pd.DataFrame:
        """By `patch` or by `slide`; by default, the level that the row is ranked at."""
        if row not in self.results:
            raise InputError(f"The board has no row {row!r}. {suggest(row, self.results)}")
        level, levels = level or self.results[row]["level"], self.results[row]["scores"]
        if level not in levels:
            raise InputError(f"Row {row} has no predictions by {level!r}. {suggest(level, levels)}")
        return read_predictions(self.folders[row] / PREDICTIONS[level])

    def write(self, out: str | os.PathLike[str]) -> Board:
        """leaderboard.csv, .md and .html."""
        out = Path(out)
        pictures = find_pictures(out, self.folders)
        board = replace(
            self, page=out / "leaderboard.html", gallery=out / "pictures.html" if pictures else None
        )
        tables, unfinished = board._sections, list(dict.fromkeys(map(str, self.failures)))
        write_csv(out / "leaderboard.csv", board.to_pandas())
        write_text(out / "leaderboard.md", markdown(tables, unfinished))
        write_text(out / "leaderboard.html", page("board", tables, unfinished=unfinished))
        if board.gallery:
            write_text(board.gallery, page("pictures", tables, pictures=pictures))
        return board

    def __repr__(self) -> str:
        return terminal(self._sections) or "No row has finished."


def read_board(folders: Iterable[Path]) -> Board:
    found = [(path.parent, read_result(path)) for folder in folders for path in find_results(folder)]
    return Board({result["row"]: result for _, result in found}, {result["row"]: at for at, result in found})


def leaderboard(*folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Board:
    """One board from the results in these folders. It is written only if `out` is given."""
    paths = [Path(folder).expanduser() for folder in folders]
    for path in paths:
        if not any(find_results(path)):
            raise InputError(
                f"{path}: holds no results. Pass the --out folder of a run, not of a merged board."
            )
    board = read_board(paths)
    return board.write(out) if out and board.results else board
