"""The rows of a task. A row's id hashes all that its predictions depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Array, offer
from histozoo.api.errors import InputError, describe, some
from histozoo.data.files import digest
from histozoo.data.folds import inner_folds
from histozoo.data.portions import Portion
from histozoo.data.samples import Samples
from histozoo.data.splits import Fold
from histozoo.harness.features import Source, with_settings
from histozoo.harness.heads import check_chain
from histozoo.harness.lineage import inherited
from histozoo.harness.predictions import lacking, predictions_of
from histozoo.harness.resolve import Resolved, Use
from histozoo.harness.slides import evidence
from histozoo.harness.task import Task
from histozoo.harness.viewer import Viewer
from histozoo.training import setup as training
from histozoo.training.saved import Seen

# Raise it when the harness would make other predictions from the same plugins, data and folds.
VERSION = 1


@dataclass(frozen=True)
class Row:
    task: Task
    recipe: Resolved
    sources: Sequence[Source]
    portion: Portion
    views: Viewer | None
    setup: training.Setup | None
    """None where nothing needs the trainer."""
    start: dict[str, Any] | None = None
    """About the in-domain model that it starts from."""
    listed: int = 0
    """Its recipe's place in the run."""
    members: Sequence[Row] = ()
    preset: str = ""
    plain: Row | None = None
    """The row of the same patch predictions with nothing after them. It need not be in the run."""

    @cached_property
    def id(self) -> str:
        task, features = self.task, [source.identity for source in self.sources]
        data = [task.suite.identity, task.fingerprint, task.split.fingerprint, task.seed]
        data += [protocol] if (protocol := task.settings["protocol"]) != "default" else []
        trainer = [training.VERSION, self.setup.device, self.setup.precision] if self.setup else []
        data += [] if self.portion.fraction == 1 else [self.portion.fraction, self.portion.fingerprint]
        data += [self.start["row"]] if self.start else []
        data += [member.id for member in self.members]
        return digest([VERSION, data, self.recipe.plugins, features, *trainer])[:12]

    @cached_property
    def inputs(self) -> str:
        """Equal for rows that get the same features and pixels."""
        return digest([source.identity for source in self.sources])

    @cached_property
    def stem(self) -> str:
        """Equal for rows that differ only in what comes after the patch predictions."""
        parts = [self.recipe.plugins.get(kind) for kind in ("strategy", "head")]
        members = [each.id for each in self.members]
        return digest([self.inputs, parts, self.portion.fingerprint, self.start, members])

    def fitted_on(self, fold: Fold) -> Array:
        """What the later stages learn from: the val split's predictions, or else the training patches."""
        return fold.held_out.get("val", fold.train) if self.recipe.strategy else fold.train

    @property
    def trains_strategy(self) -> bool:
        return bool(self.recipe.strategy and "trainer" in self.recipe.strategy.record.needs)

    @property
    def precisions(self) -> list[str]:
        """Of its networks. Plain functions are exact, and have none."""
        used = [source.about.get("precision") for source in self.sources]
        used += [name for member in self.members for name in member.precisions]
        return sorted({name for name in [*used, self.setup and self.setup.precision] if name})

    @cached_property
    def inherited(self) -> list[Seen]:
        """For each fold, what the backbones have learnt from in earlier runs. Test data is refused."""
        records = [source.blueprint.record for source in self.sources if source.blueprint]
        return inherited([Path(record.weights) for record in records if record.weights], self.task)


def check_recipe(recipe: Resolved, samples: Samples) -> None:
    """Refuses a recipe whose needs the samples do not meet."""
    for backbone in recipe.backbones:
        if not (backbone.record.function or backbone.record.stored):
            with_settings(backbone)
    for use in replace(recipe, correctors=[]).stages:
        if missing := lacking(use.record, samples.table):
            raise InputError(
                f"The {use.record.kind} {use.record.name} needs {some(missing)} for every sample, "
                f"which {samples.source} does not give."
            )
    if recipe.strategy and len(samples.classes) < 2:
        raise InputError(
            f"{samples.source} has slide labels only, so {recipe.recipe} has no patch labels to learn from. "
            "Name only backbones, and the aggregators that learn from slide labels will run."
        )
    if recipe.aggregator and not samples.slide_labels:
        raise InputError(f"{recipe.recipe.aggregator} needs a slide_label column in {samples.source}.")
    if recipe.aggregator and len(samples.slide_classes) < 2:
        raise InputError(
            f"Every slide of {samples.source} has one label, so none can be scored. Use --aggregator none."
        )


def check_task(recipe: Resolved, task: Task) -> None:
    """Refuses a recipe that does not suit the split or the classes, before any long work."""
    samples = task.samples
    if recipe.aggregator and (parted := task.parted_slides):
        raise InputError(
            f"{recipe.recipe.aggregator} scores whole slides, but this split parts {some(parted, 3)}."
        )
    check_chain([(use.record.name, _tried(use)) for use in recipe.heads], task.trained, task.ranks)
    last = [_tried(use) for use in recipe.stages][-1]
    if recipe.aggregator and hasattr(last, "aggregate") and offer(last.aggregate, evidence=None):
        classes = (*samples.classes, *(name for use in recipe.correctors for name in use.record.adds))
        empty = predictions_of(samples.table[:0], classes, (np.empty((0, len(classes))), np.empty(0, int)))
        evidence(empty, samples.slide_classes, samples.backgrounds)


def check_fitted_stages(row: Row) -> None:
    """Refuses a corrector or aggregator that would have nothing to learn from."""
    task, fitted = row.task, [use for use in row.recipe.later if hasattr(_tried(use), "fit")]
    for use, fold in product(fitted, row.portion.folds):
        rows, who = row.fitted_on(fold), f"The {use.record.kind} {use.record.name} is fitted"
        units, is_inner = task.split.units[rows], row.recipe.strategy and rows is fold.train
        if is_inner and not inner_folds(units, task.codes[rows], task.seed):
            raise InputError(
                f"{who}, so it needs a val split, or more training groups than {len(set(units))}."
            )
        if use is row.recipe.aggregator:
            labels = set(map(task.samples.slide_labels.get, set(task.samples.column("slide")[rows])))
            if len(labels - {None}) < 2:
                part = "training" if rows is fold.train else "val"
                raise InputError(f"{who}, so the {part} slides of {task.samples.source} need two labels.")


def _tried(use: Use[Any]) -> Any:
    """The plugin, built. None for a broken one, which fails its own rows later."""
    try:
        return use.make()
    except InputError:
        raise
    except ValueError as error:
        text = str(error) or describe(error)
        raise InputError(f"The {use.record.kind} {use.record.name} refuses its options: {text}") from None
    except Exception:
        return None
