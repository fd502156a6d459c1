"""From a suite and the user's data to samples in folds."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.download import Download
from histozoo.api.errors import InputError, suggest
from histozoo.api.records import Suite
from histozoo.data.files import digest
from histozoo.data.leaks import straddling
from histozoo.data.loading import Reading, load_samples
from histozoo.data.order import ask_for_order, describe_scale, find_ranks
from histozoo.data.portions import group_word
from histozoo.data.samples import Samples, positions
from histozoo.data.splits import Fold, Split
from histozoo.data.walk import find_top
from histozoo.engine import hardware
from histozoo.engine.scan import Scan
from histozoo.engine.work import progress
from histozoo.harness.resolve import Use


@dataclass(frozen=True)
class Task:
    suite: Use[Suite]
    """Its record is the protocol's."""
    scan: Scan
    split: Split
    seed: int
    synthetic: bool
    settings: dict[str, Any]
    """The arguments of `run`, other than the recipe, that would make the row again."""
    began: float = field(default_factory=lambda: round(time.time(), 3))

    @property
    def samples(self) -> Samples:
        return self.scan.samples

    @property
    def data_name(self) -> str:
        if self.samples.is_public:
            return self.suite.record.name
        return "phantom" if self.synthetic else Path(os.path.abspath(self.settings["data"])).name

    @cached_property
    def group_word(self) -> str:
        return group_word(self.samples, self.split)

    @cached_property
    def trained(self) -> tuple[str, ...]:
        """The classes, less those that the suite only scores."""
        untrained = {name.casefold() for name in self.suite.record.untrained}
        return tuple(name for name in self.samples.classes if name.casefold() not in untrained)

    @cached_property
    def ranks(self) -> dict[str, float] | None:
        """For a head that asks: the task's scale, or else the one that the classes' names suggest."""
        return self.samples.ranks or find_ranks(self.trained, (), self.samples.source)

    @cached_property
    def codes(self) -> Array:
        """Each sample's position in `trained`, or -1 if it is not for training."""
        return positions(self.samples.column("label"), self.trained)

    @property
    def origins(self) -> list[str]:
        return [*self.suite.record.origins, *filter(None, self.settings["data_origin"].split(","))]

    @cached_property
    def parted_slides(self) -> list[object]:
        return straddling(self.samples.column("slide"), self.split.sides)

    def fold_number(self, fold: Fold) -> int:
        return [each.name for each in self.split.folds].index(fold.name)

    @property
    def facts(self) -> list[str]:
        size = f"{len(self.samples.table):,} {'synthetic ' * self.synthetic}samples"
        classes = self.samples.classes or self.samples.slide_classes
        first = f"{size}, {len(classes)} classes. {self.split.description}."
        scale = [describe_scale(self.samples.ranks)] if self.samples.ranks else []
        tiling = [str(self.samples.tiling)] if self.samples.tiling else []
        return [first, *tiling, *scale, *self.samples.notes, *self.split.notes]

    @cached_property
    def fingerprint(self) -> str:
        """Of names, pixels and labels. The same wherever the data lies and however it was listed.

        Stored features count towards their rows instead, so that those of two encoders can be compared.
        """
        table = self.samples.table.drop(columns=["path", "split", "fold"], errors="ignore")
        scale = [self.samples.ranks] if self.samples.ranks else []
        pixels = "" if self.samples.stored else self.scan.digests.tobytes().hex()
        return digest([{name: table[name].tolist() for name in table}, pixels, *scale])

    def fingerprints(self, level: str) -> tuple[str, str]:
        """Of the data and the split. By slide, it does not count how stored features were cut."""
        if not (self.samples.stored and level == "slide"):
            return self.fingerprint, self.split.fingerprint
        slides = self.samples.table.drop_duplicates("slide").filter(["slide", "group", "site"])
        data = [slides.to_dict("list"), self.samples.slide_labels, self.samples.ranks]
        rows = slides.index.to_numpy()
        by_slide = replace(self.split, sides=self.split.sides[rows], units=self.split.units[rows])
        return digest(data), by_slide.fingerprint


def under_protocol(suite: Use[Suite], protocol: str) -> Use[Suite]:
    known = {"default": suite.record, **suite.record.protocols}
    if protocol not in known:
        raise InputError(
            f"The suite {suite.record.name} has no protocol {protocol!r}. {suggest(protocol, known)}"
        )
    return replace(suite, record=known[protocol])


def read_samples(suite: Use[Suite], data: Any, how: Reading, order: Sequence[str]) -> Samples:
    samples = _load(suite, data, how)
    if not (order or suite.record.ordinal):
        return samples
    if not (ranks := find_ranks(samples.classes, order, samples.source)):
        raise InputError(f"{samples.source}: {ask_for_order(samples.classes)}")
    return replace(samples, ranks=ranks)


@contextmanager
def on_threads(how: Reading) -> Iterator[Reading]:
    """With the work on slides shared among the cores."""
    with ThreadPoolExecutor(hardware.cores()) as pool:

        def each(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
            with progress("Slides", len(items), "slides") as bar:
                for result in pool.map(work, items):
                    bar.update()
                    yield result

        yield replace(how, each=each)


def as_source(data: Any) -> Path | pd.DataFrame:
    if not isinstance(data, str | os.PathLike | pd.DataFrame):
        raise InputError(f"The data must be a path or a DataFrame, not a {type(data).__name__}.")
    return data if isinstance(data, pd.DataFrame) else Path(data).expanduser()


def public_copy(download: Download, data: Any) -> Path | pd.DataFrame:
    """From its own top folder, so that every copy gives the same ids."""
    path = as_source(data)
    has_top = download.landmark and isinstance(path, Path) and path.exists()
    return find_top(path, download.landmark) if has_top else path


def _load(suite: Use[Suite], data: Any, how: Reading) -> Samples:
    path = as_source(data)
    with on_threads(how) as how:
        if isinstance(path, Path) and suite.record.read and path.exists():
            root = path if path.is_dir() else path.parent
            samples = load_samples(listed := suite.record.read(path, **suite.options), how, root)
            remarks = listed.attrs.get("notes", ()) if isinstance(listed, pd.DataFrame) else ()
            return replace(samples, source=str(path), notes=(*remarks, *samples.notes))
        return load_samples(path, how)
