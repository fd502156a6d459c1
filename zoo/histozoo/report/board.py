"""A leaderboard, built from result files alone."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, describe, suggest
from histozoo.api.recipe import Recipe
from histozoo.report.gallery import find_pictures
from histozoo.report.outdated import outdated
from histozoo.report.overall import Overall, overall
from histozoo.report.predictions import read_predictions
from histozoo.report.private import without_paths
from histozoo.report.results import PREDICTIONS, RESULT, Result, find_results, read_result
from histozoo.report.sections import Section, sections
from histozoo.report.site import share_pictures, write_index, write_site
from histozoo.report.text import terminal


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
    """The page of mistakes, heat maps, Grad-CAM and tissue previews, where there are any."""
    outdated: Mapping[str, str] = field(default_factory=dict)
    """By row: whether a later run had other `data` or other `code`."""

    @cached_property
    def _sections(self) -> list[Section]:
        marked = (own | {"outdated": self.outdated.get(row, "")} for row, own in self.results.items())
        return sections(marked, self.folders)

    @cached_property
    def _overall(self) -> Overall | None:
        return overall(self._sections)

    def to_pandas(self) -> pd.DataFrame:
        """What leaderboard.csv holds. Comparable rows stand together, best first."""
        table = pd.DataFrame([line for section in self._sections for line in section.lines])
        ranks = self._overall and self._overall.by_row
        return table.assign(mean_rank=table["row"].map(ranks)) if ranks else table

    def predictions(self, row: str, level: str | None = None) -> pd.DataFrame:
        """By `patch` or by `slide`; by default, the level that the row is ranked at."""
        if row not in self.results:
            raise InputError(f"The board has no row {row!r}. {suggest(row, self.results)}")
        level, levels = level or self.results[row]["level"], self.results[row]["scores"]
        if level not in levels:
            raise InputError(f"Row {row} has no predictions by {level!r}. {suggest(level, levels)}")
        return read_predictions(self.folders[row] / PREDICTIONS[level])

    def write(self, out: str | os.PathLike[str]) -> Board:
        """The tables, pages and figures."""
        out, unfinished = Path(out), list(dict.fromkeys(map(str, self.failures)))
        pictures = find_pictures(out, self.folders)
        write_site(out, self._sections, self._overall, self.to_pandas(), unfinished, pictures)
        board = copy(self)  # with the sections, which are dear
        vars(board).update(page=out / "leaderboard.html", gallery=out / "pictures.html" if pictures else None)
        return board

    def __repr__(self) -> str:
        return terminal(self._sections, self._overall) or "No row has finished."


def read_board(folders: Iterable[Path]) -> Board:
    """Of results with one row id, the first counts."""
    results, homes = dict[str, Result](), dict[str, Path]()
    for path in (path for folder in folders for path in find_results(folder)):
        result = read_result(path)
        first, home = results.setdefault(result["row"], result), homes.setdefault(result["row"], path.parent)
        if any(first[key] != result[key] for key in ("recipe", "scores")):
            logging.getLogger("histozoo").warning(
                "%s is left out: it has the id of %s, and differs from it.", path.parent, home
            )
    return Board(results, homes, outdated=outdated(results, homes))


def _folders_of(given: Any) -> Iterable[Any]:
    if isinstance(given, Board):
        return given.folders.values()
    return [given] if isinstance(given, str | os.PathLike) else given


def leaderboard(
    *folders: Board | str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    with_pictures: bool = False,
    with_paths: bool = False,
) -> Board:
    """One board from the results in these folders, each checked against its predictions.

    It is written only if `out` is given. Anywhere but beside its results, that is a site to publish.
    """
    paths = [Path(folder).expanduser() for own in folders for folder in _folders_of(own)]
    paths = [path for path in paths if not path.is_file()] or paths  # as a shell's * lists them
    for path in list(paths):
        if any(find_results(path)):
            continue
        paths += (runs := sorted(path.glob("*/results")))
        if not any(any(find_results(run)) for run in runs):
            raise InputError(
                f"{path}: holds no results. Pass the --out folder of a run, not of a merged board."
            )
    board = read_board(paths)
    if not (out and board.results):
        _ = board._sections
        return board
    out = Path(out).expanduser()
    if any(out.glob(f"results/*/{RESULT}")):
        return board.write(out)
    board = board if with_paths else replace(board, results=without_paths(board.results))
    _ = board._sections  # nothing is touched if a result is refused
    share_pictures(out, board.folders, with_pictures)
    board = board.write(out)
    write_index(out)
    return board
