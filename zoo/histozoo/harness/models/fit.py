"""`histozoo.fit`: train one recipe on all the data, and save it."""

import inspect
import os
import shutil
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.errors import InputError, some, suggest
from histozoo.api.recipe import PARTS, Recipe
from histozoo.api.records import SplitRule, Suite
from histozoo.data.copies import Copies
from histozoo.data.files import scratch_name, write_text
from histozoo.data.folds import link
from histozoo.data.leaks import grouping
from histozoo.data.samples import Samples
from histozoo.data.splits import Fold, Split
from histozoo.engine import hardware
from histozoo.harness import arguments
from histozoo.harness.asking import make_task, read_request
from histozoo.harness.keywords import ONLY_FOR_RUNS
from histozoo.harness.models import probe
from histozoo.harness.models.folder import ABOUT, read_about, read_model, write_model
from histozoo.harness.models.model import Model, check_precision
from histozoo.harness.models.results import arguments_of, check_plugins, choose_result, is_alike, is_of_data
from histozoo.harness.models.train import check_savable, train
from histozoo.harness.parts import read_parts
from histozoo.harness.plan import Row
from histozoo.harness.pretraining import PRETRAINING, plan_starts, with_starts
from histozoo.harness.registry import Registry, load_plugins
from histozoo.harness.request import Data, Request
from histozoo.harness.rows import execute_rows, plan_rows, report_failures
from histozoo.harness.run import run
from histozoo.report.board import Board, Failure
from histozoo.report.card import card, evaluation
from histozoo.report.results import Result, find_row
from histozoo.report.tables import printable

CARD = "README.md"
_KEEP_THE_DATA = {"plugin", "option", "seed", "precision", "device", *PARTS} - {"backbone", "aggregator"}


@dataclass(frozen=True, repr=False)
class SavedModel(os.PathLike[str]):
    folder: Path
    about: dict[str, Any]
    """Its model.json."""

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        data, recipe = self.about["data"], Recipe.from_tree(self.about["recipe"])
        size = f"{data['n_samples']:,} {'synthetic ' * data['synthetic']}samples"
        lines = [f"{recipe}, fitted on {size} of {data['name']}.", *self.about["notes"]]
        return "\n".join(map(printable, [*lines, f"Model card: {self.folder / CARD}"]))


def fit(
    suite: str | os.PathLike[str] | Board = "classify",
    data: Data = None,
    *,
    out: str | os.PathLike[str] = "histozoo-model",
    **flags: Any,
) -> SavedModel:
    """`flags` are those of `run`, and must make one recipe.

    In place of a suite, a row's folder gives its recipe and data. A run's folder or board gives its best row.
    """
    known = {name: each.default for name, each in inspect.signature(run).parameters.items()}
    for name in flags.keys() - (taken := known.keys() - set(ONLY_FOR_RUNS)):
        raise InputError(f"fit has no argument {name!r}. {suggest(name, sorted(taken))}")
    out = Path(os.path.abspath(arguments.output_folder(out)))
    if out.exists() and any(out.iterdir()) and not (out / ABOUT).exists():
        raise InputError(f"{out} holds other files. Choose an empty or a new folder for --out.")
    given, result, n_rows = dict[str, Any](suite=suite), None, 0
    registry = load_plugins(flags.get("plugin"))
    source = suite if isinstance(suite, Board) else find_row(suite)
    if isinstance(source, Board) or (source.is_dir() and not registry.named(Suite, str(suite))):
        result, n_rows, folder = choose_result(source)
        if not flags.keys() & set(PARTS):
            check_plugins(result, registry)
        given = _from_result(result, folder, data, flags)
    work = out.with_name(f".{out.name}.work")  # it outlives a kill, so that training goes on from there
    request = read_request(known | given | flags | {"out": work} | ({} if data is None else {"data": data}))
    request = replace(
        request, suite=replace(request.suite, record=replace(request.suite.record, baselines=()))
    )
    check_precision(request.settings["precision"])
    row = _plan(request)
    if result and data is None and flags.keys() <= _KEEP_THE_DATA and not is_of_data(result, row):
        raise InputError(
            f"{row.task.samples.source} is not the data that row {result['row']} was run on. "
            "Give the data to train on as --data."
        )
    if not (out / ABOUT).exists():
        with ThreadPoolExecutor(hardware.cores()) as pool:
            model = train(row, work, request.registry, pool)
            model.about["evaluation"] = result and evaluation(result, n_rows, is_alike(result, row))
            _save(model, out, request.registry, row, pool)
    shutil.rmtree(work, ignore_errors=True)
    if (about := read_about(out))["id"] != row.id:
        raise InputError(f"{out} holds another model. Delete it, or choose another --out.")
    return SavedModel(out, about)


def _from_result(result: Result, folder: Path, data: Data, flags: dict[str, Any]) -> dict[str, Any]:
    given = arguments_of(result, folder)
    for name in (name for name in ("preset", "recipes") if flags.get(name)):
        raise InputError(f"Give a result or {name}, not both.")
    if data is None and "data" in given and not Path(given["data"]).expanduser().exists():
        raise InputError(f"Row {result['row']} was run on {given['data']}, which is not here. Give --data.")
    return given


def _plan(request: Request) -> Row:
    failures: list[Failure] = []
    parts = [make_task(*part, _undivided) for part in read_parts(request, request.out)]
    task, recipes = parts[0][0], [recipe for _, own in parts for recipe in own]
    wholes = [each for each in recipes if not any(each in other.members for other in recipes)]
    if wholes[1:]:
        listed = some(wholes, 12, "\n  ")
        raise InputError(
            f"fit trains one recipe, and these flags make {len(wholes)}:\n  {listed}\n"
            "Narrow them down, or pass the folder of a result."
        )
    starts = plan_starts(request, task, recipes, request.out, failures)
    execute_rows(list(starts.values()), request.out / PRETRAINING, failures)
    portions = replace(request, shares=([1.0], [])).portions(task)
    rows = plan_rows(task, *with_starts(recipes, starts, request, failures), portions, failures)
    if failures:
        report_failures(failures, any_ran=False)
        raise failures[0].error
    check_savable(row := rows[-1])
    return row


def _undivided(samples: Samples, copies: Copies, rule: SplitRule, *_: Any) -> Split:
    column, rows = rule == "auto" and grouping(samples), np.arange(len(samples.table))
    units = link(samples.column(column), copies.near) if column else copies.near
    return Split("All of them train", [Fold("all", rows, {})], np.full(len(rows), "train", object), units, [])


def _save(model: Model, out: Path, registry: Registry, row: Row, pool: Executor) -> None:
    """The folder appears only once a copy that was read back from it has predicted the same."""
    scratch = scratch_name(out)
    try:
        write_model(model, probe.ask(model, pool), scratch)
        try:
            copy, answers = read_model(scratch, registry, is_trusted=True)
            for extractor in copy.extractors:
                extractor.start(row.task.settings["device"], "auto")
            probe.check(copy, answers, pool, to_the_end=True)
        except InputError as error:
            why = str(error).removeprefix(f"Cannot open {scratch}: ").rstrip(".")
            raise InputError(f"{row.recipe.recipe} cannot be saved. Read back, {why}.") from error
        write_text(scratch / CARD, card(model.about))
        if out.exists():
            out.rmdir()
        scratch.rename(out)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
