"""What the jobs do. Each plans the run for itself, since a row's id depends on the node that runs it."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby, islice, pairwise, product
from pathlib import Path
from typing import Any

from histozoo.api.recipe import Recipe
from histozoo.data.files import digest, write_bytes
from histozoo.engine.extract import extract, missing
from histozoo.harness.cluster.order import Order, WrongNode, node, portable
from histozoo.harness.plan import Row
from histozoo.harness.request import Request
from histozoo.harness.rows import by_task, execute_rows, feature_jobs, unfinished
from histozoo.harness.stages import Stage, Stages
from histozoo.report.board import Failure, read_board

log = logging.getLogger("histozoo")
Group = dict[str, Recipe]
"""By id, rows that share their patch predictions."""
_WORTH_A_JOB = 16  # images


@dataclass(frozen=True)
class Piece:
    """Of a stage: the features of some samples for these rows, or without a `span`, the rows themselves."""

    stages: Stages
    stage: int
    planner: str
    groups: Sequence[Group]
    span: range | None = None

    @property
    def rows(self) -> Group:
        return {row: recipe for group in self.groups for row, recipe in group.items()}

    def among(self, stage: Stage, unplanned: Sequence[Failure]) -> list[Row]:
        """Its rows, as this node has planned them."""
        wanted, here = self.rows, {row.id for row in stage.rows}
        for recipe in (recipe for row, recipe in wanted.items() if row not in here):
            way_out = "Set --device and --precision, or keep to one kind of node. Edit no plugin meanwhile."
            why = next((each.reason for each in unplanned if each.recipe == recipe), way_out)
            raise WrongNode(
                f"{recipe} was planned on {self.planner}, and would be another row on {node()}. {why}"
            )
        return [row for row in stage.rows if row.id in wanted]

    def __call__(self, request: Request, order: Order) -> list[Failure]:
        unplanned, failures = list[Failure](), list[Failure]()
        stage = next(islice(_planned(self.stages, request, order, unplanned), self.stage, None))
        rows = self.among(stage, unplanned)
        if self.span is None:
            execute_rows(rows, stage.out, failures)
        else:  # the rows' own jobs meet any error again, and report it
            extract(feature_jobs(rows, stage.out), rows[0].task.scan, self.span)
        return portable_failures(failures)


@dataclass(frozen=True)
class Outline:
    """What is left to do in one stage."""

    planned: list[Piece]
    """The whole of each stage, up to this one."""
    out: Path
    shards: list[Piece]
    waves: list[list[Piece]]
    """Votes come after their members."""
    asked: list[str] | None
    """As `Stage` has it."""
    failures: list[Failure]
    """Of planning, in this stage and those before it."""


def outline(stages: Stages, earlier: Sequence[Piece], n_jobs: int, request: Request, order: Order) -> Outline:
    """Of the first stage after the `earlier` ones that has work left, or else of the last."""
    failures, planned = list[Failure](), list(earlier)
    for number, stage in enumerate(_planned(stages, request, order, failures)):
        if number < len(earlier):
            earlier[number].among(stage, failures)  # or this node would look for other starts
            continue
        planned.append(whole := Piece(stages, number, node(), [_group(stage.rows)]))
        if (rows := unfinished(stage.rows, stage.out)) or stage.asked is not None:
            break
    _warn_of_twins(rows, stage.out)
    shards = [replace(whole, groups=[own], span=span) for own, span in _shards(rows, stage.out, n_jobs)]
    members, votes = [row for row in rows if not row.members], [row for row in rows if row.members]
    packed = [_packed(wave, n_jobs) for wave in (members, votes) if wave]
    waves = [[replace(whole, groups=groups) for groups in wave] for wave in packed]
    return Outline(planned, stage.out, shards, waves, stage.asked, portable_failures(failures))


def portable_failures(failures: Sequence[Failure]) -> list[Failure]:
    return [replace(each, error=portable(each.error)) for each in failures]


def _shards(rows: Sequence[Row], out: Path, n_jobs: int) -> Iterator[tuple[Group, range]]:
    """Runs of neighbouring samples, so that a job opens few slides. They hold equal shares of the work."""
    for own in by_task(rows):
        lacks = {job: missing(job, job.keys(own[0].task.scan)) for job in feature_jobs(own, out)}
        needy = _group([row for row in own if any(lacks[job] for job in feature_jobs([row], out))])
        if todo := sorted(set().union(*lacks.values())):
            starts = todo[:: max(-(-len(todo) // n_jobs), _WORTH_A_JOB)]
            yield from ((needy, range(*ends)) for ends in pairwise([*starts, todo[-1] + 1]))


def _packed(rows: Sequence[Row], n_jobs: int) -> list[list[Group]]:
    """A training gets a job of its own. The quick rows share jobs, next to those with the same features."""
    sharing = [list(own) for _, own in groupby(rows, lambda row: (id(row.task), row.stem))]
    quick = [_group(own) for own in sharing if not any(row.setup for row in own)]
    ends = sorted({len(quick) * at // n_jobs for at in range(n_jobs + 1)})
    trained = [[_group(own)] for own in sharing if any(row.setup for row in own)]
    return [quick[start:end] for start, end in pairwise(ends)] + trained


def _group(rows: Sequence[Row]) -> Group:
    return {row.id: row.recipe.recipe for row in rows}


def _warn_of_twins(rows: Sequence[Row], out: Path) -> None:
    """A rerun may be planned on another kind of node than the first run was."""
    results = read_board([out]).results.values()
    for row, result in product([row for row in rows if row.precisions], results):
        now = row.recipe.recipe.tree, row.task.fingerprint, row.portion.fraction
        is_twin = (result["recipe"], result["data"]["fingerprint"], result["fraction"]) == now
        if is_twin and result["precision"] != (precision := "+".join(row.precisions)):
            text = "%s runs again, in %s on %s. The row that is finished has %s."
            log.warning(text, row.recipe.recipe, precision, node(), result["precision"])


@dataclass(frozen=True)
class _ReadOnce(Request):
    """The first job lists the samples and cuts the slides. The others take its word for them."""

    folder: Path = field(kw_only=True)

    def read(self, *arguments: Any, **named: Any) -> Any:
        return self._once(super().read, *arguments, **named)

    def read_pretraining(self, *arguments: Any, **named: Any) -> Any:
        return self._once(super().read_pretraining, *arguments, **named)

    def _once(self, read: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if not (file := self.folder / f"{digest([read.__name__, arguments, named])}.pkl").exists():
            write_bytes(file, pickle.dumps(read(*arguments, **named)))
        return pickle.loads(file.read_bytes())


def _planned(stages: Stages, request: Request, order: Order, failures: list[Failure]) -> Iterator[Stage]:
    own = {each.name: getattr(request, each.name) for each in fields(request)}
    for stage in stages(_ReadOnce(**own, folder=order.folder), failures):
        for row in stage.rows:
            vars(row.task)["began"] = order.began  # the board tells by it which rows were listed together
        yield stage
