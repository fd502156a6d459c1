"""From a suite and the user's data to samples in folds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, suggest
from histozoo.api.records import Suite
from histozoo.data.files import digest
from histozoo.data.order import ask_for_order, describe_scale, find_ranks
from histozoo.data.samples import Samples, load_samples
from histozoo.data.splits import Split
from histozoo.engine.scan import Scan
from histozoo.harness.resolve import Use


@dataclass(frozen=True)
class Task:
    suite: Use[Suite]
    """Its record is the protocol's."""
    samples: Samples
    scan: Scan
    split: Split
    seed: int
    synthetic: bool
    settings: dict[str, Any]
    """The arguments of `run`, other than the recipe, that would make the row again."""

    @property
    def facts(self) -> list[str]:
        size = f"{len(self.samples.table):,} {'synthetic ' * self.synthetic}samples"
        first = f"{size}, {len(self.samples.classes)} classes. {self.split.description}."
        scale = [describe_scale(self.samples.ranks)] if self.samples.ranks else []
        return [first, *scale, *self.samples.notes, *self.split.notes]

    @cached_property
    def fingerprint(self) -> str:
        """Of names, pixels and labels. The same wherever the data lies and however it was listed."""
        table = self.samples.table.drop(columns=["path", "split", "fold"], errors="ignore")
        scale = [self.samples.ranks] if self.samples.ranks else []
        return digest(
            [{name: table[name].tolist() for name in table}, self.scan.digests.tobytes().hex(), *scale]
        )


def under_protocol(suite: Use[Suite], protocol: str) -> Use[Suite]:
    known = {"default": suite.record, **suite.record.protocols}
    if protocol not in known:
        raise InputError(
            f"The suite {suite.record.name} has no protocol {protocol!r}. {suggest(protocol, known)}"
        )
    return replace(suite, record=known[protocol])


def read_samples(
    suite: Use[Suite], data: Any, group_from: str | None, order: Sequence[str], out: Path
) -> Samples:
    samples = _load(suite, data, group_from, out)
    if not (order or suite.record.ordinal):
        return samples
    if not (ranks := find_ranks(samples.classes, order, samples.source)):
        raise InputError(f"{samples.source}: {ask_for_order(samples.classes)}")
    return replace(samples, ranks=ranks)


def _load(suite: Use[Suite], data: Any, group_from: str | None, out: Path) -> Samples:
    if data is None:
        if not suite.record.phantom:
            raise InputError(
                f"The suite {suite.record.name} needs --data: class folders, or a table of path and label."
            )
        (out / "phantom").mkdir(parents=True, exist_ok=True)
        data = suite.record.phantom(out / "phantom")
    if isinstance(data, pd.DataFrame):
        return load_samples(data, group_from)
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"The data must be a path or a DataFrame, not a {type(data).__name__}.")
    path = Path(data).expanduser()
    if suite.record.read and path.exists():
        root = path if path.is_dir() else path.parent
        return replace(
            load_samples(suite.record.read(path, **suite.options), group_from, root), source=str(path)
        )
    return load_samples(path, group_from, skip=out)
