"""A run is planned in stages: a row's id holds the weights of its in-domain start, so that trains first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from histozoo.data.turns import turn
from histozoo.harness.plan import Row
from histozoo.harness.record import ask_again
from histozoo.harness.request import Request
from histozoo.harness.rows import execute_rows, report_failures
from histozoo.report.board import Board, Failure, read_board


@dataclass(frozen=True)
class Stage:
    rows: list[Row]
    out: Path
    asked: list[str] | None = None
    """In the last stage only: the ids of its rows, less the baselines."""


Stages = Callable[[Request, list[Failure]], Iterator[Stage]]
"""Each stage must have run before the next is asked for."""


def execute_here(stages: Stages, request: Request) -> Board:
    coming = stages(request, failures := list[Failure]())
    while (stage := next(coming)).asked is None:
        execute_rows(stage.rows, stage.out, failures)
    return finish(partial(execute_rows, stage.rows, stage.out, failures), stage.asked, stage.out, failures)


def finish(execute: Callable[[], None], asked: Sequence[str], out: Path, failures: list[Failure]) -> Board:
    """Runs the last stage. However that ends, the board shows the rows that are finished."""
    try:
        execute()
    finally:
        with turn(out, "board"):  # or an older board of another run could be written last
            board = read_board([out])
            for row in (revived := board.outdated.keys() & asked):
                ask_again(row, out)
            board = replace(read_board([out]) if revived else board, failures=failures)
            board = board.write(out) if board.results else board
    report_failures(failures, any(row in board.results for row in asked))
    return board
