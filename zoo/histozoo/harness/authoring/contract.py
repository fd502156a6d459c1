"""`histozoo plugin check`: does a plugin do what its kind promises?"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from histozoo.api.errors import InputError, check_choice, describe, some
from histozoo.api.recipe import parse
from histozoo.api.records import BY_KIND, Backbone, Transform
from histozoo.harness.authoring import pixels, toys
from histozoo.harness.inline import several
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.resolve import Use, find_one
from histozoo.harness.run import run
from histozoo.report.board import Board
from histozoo.report.tables import aligned, printable


@dataclass(frozen=True)
class Clause:
    name: str
    is_met: bool
    detail: str


@dataclass(frozen=True, repr=False)
class Contract:
    title: str
    clauses: Sequence[Clause]

    @property
    def failures(self) -> list[Clause]:
        return [clause for clause in self.clauses if not clause.is_met]

    def __repr__(self) -> str:
        rows = [["ok" if each.is_met else "FAILED", each.name, each.detail] for each in self.clauses]
        return "\n".join(map(printable, [self.title, *aligned(rows, [False] * 3, "  ")]))


def check_plugin(
    name: str, kind: str | None = None, plugin: Plugins = (), data: str | os.PathLike[str] | None = None
) -> Contract:
    """`name` may have options. `data` stands in for the synthetic cohort, for a plugin that needs its own."""
    registry, bare = load_plugins(plugin), next((step.name for step in parse(name)), "")
    if kind:
        check_choice("kind", kind, BY_KIND)
    kinds = [kind] if kind else [each for each in BY_KIND if registry.named(BY_KIND[each], bare)]
    if kinds[1:]:
        raise InputError(f"{bare} names a {some(kinds, separator=' and a ')}. Say which, with --kind.")
    if not kinds and registry.problems:
        raise InputError("\n".join([f"No plugin is named {bare!r}.", *registry.problems]))
    use: Use[Any] = find_one(registry, BY_KIND[kinds[0]] if kinds else Backbone, name)
    with TemporaryDirectory() as folder:
        if isinstance(use.record, Backbone):
            clauses = pixels.of_backbone(use)
        elif isinstance(use.record, Transform):
            clauses = pixels.of_transform(use)
        else:
            clauses = _of_a_run(use, name, [*several(plugin), toys], data, Path(folder))
        tried: list[Clause] = []
        for title, clause in clauses.items():
            try:
                tried.append(Clause(title, True, clause()))
            except Exception as error:
                logging.getLogger("histozoo").debug("%s failed.", title, exc_info=True)
                if not any(each.detail == describe(error) for each in tried):  # one cause is told once
                    tried.append(Clause(title, False, describe(error)))
    return Contract(f"The {use.record.kind} {name}", tried)


def _of_a_run(use: Use[Any], name: str, plugin: Plugins, data: Any, folder: Path) -> pixels.Clauses:
    """A run checks all that a plugin returns, so the contract is to get through one, twice alike."""
    record, needs = use.record, vars(use.record).get("needs", ())
    backbones = (
        [toys.NETWORK] if "network" in needs else [toys.FUNCTION, toys.NETWORK][: 1 + ("members" in needs)]
    )
    settings: dict[str, Any] = {record.kind: name} | (
        {} if record.kind == "preset" else {"backbone": backbones}
    )
    if data is None and not vars(record).get("phantom"):
        if vars(record).get("read"):
            raise InputError(f"The suite {record.name} reads a layout of its own. Give it some, with --data.")
        data = toys.draw_cohort(folder)

    @cache
    def board(turn: int) -> Board:
        found = run(
            data=data, plugin=plugin, baseline=False, fractions=1, out=folder / f"out-{turn}", **settings
        )
        if found.failures:
            raise found.failures[0].error
        return found

    def runs() -> str:
        line = board(0).to_pandas().iloc[0]
        return f"accuracy {line['accuracy']:.2f} on {line['data']}"

    def determinism() -> str:
        if not all(board(0).predictions(row).equals(board(1).predictions(row)) for row in board(0).results):
            raise InputError(
                "two runs with one seed predict differently. Draw from the seed that it is given"
            )
        return ""

    return {"run": runs, "determinism": determinism}
