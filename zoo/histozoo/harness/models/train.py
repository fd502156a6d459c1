"""A row whose one fold holds nothing out, as a model."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.errors import InputError
from histozoo.api.records import Transform
from histozoo.api.trainer import Trained
from histozoo.data.samples import Samples
from histozoo.engine.extract import extract
from histozoo.harness.cell import Cell
from histozoo.harness.extractor import Extractor
from histozoo.harness.models import probe
from histozoo.harness.models.inputs import SAME_SCALE
from histozoo.harness.models.model import Linear, Member, Model, Stage
from histozoo.harness.models.stored import describe_stored
from histozoo.harness.plan import Row
from histozoo.harness.predictor import Predictor, read_inputs
from histozoo.harness.record import made_now
from histozoo.harness.registry import GROUP, Registry, how_to_get
from histozoo.harness.resolve import find_one
from histozoo.harness.reuse import Ensemble
from histozoo.report.maps import palette
from histozoo.training.saved import Saved, Seen, write_model

_MOST_MEAN_CHANGE = {True: 0.02, False: 0.15}  # of the probabilities, by whether all ran in fp32


def check_savable(row: Row) -> None:
    for use in filter(None, (each.recipe.strategy for each in row.members or [row])):
        if {"network", "trainer"} & set(use.record.needs) and not hasattr(use.make(), "export"):
            raise InputError(
                f"The strategy {use.record.name} cannot be saved: it needs an `export` method that "
                "returns histozoo.Trained(networks, head)."
            )


def train(row: Row, work: Path, registry: Registry, pool: Executor) -> Model:
    """Its extractors come started."""
    task, recipe, rows = row.task, row.recipe, list(row.members or [row])
    (fold,), device, precision = row.portion.folds, task.settings["device"], task.settings["precision"]
    stored = describe_stored(task.samples)
    extract(list(dict.fromkeys(each.job for own in rows for each in own.sources if each.job)), task.scan)
    predictors = [Predictor(own, work / own.id, cache(partial(read_inputs, own))) for own in rows]
    whole = Ensemble(row, work / row.id, predictors) if row.members else predictors[0]
    cell = Cell(row, work / row.id, whole)
    fitted = cell.run_fold(fold)
    about = _about(row, cell, predictors) | stored

    extractors: dict[str, Extractor] = {}

    def extractor(own: Row) -> Extractor:
        if own.inputs not in extractors:
            backbones = own.recipe.backbones if own.recipe.needs("features") and not stored else []
            extractors[own.inputs] = Extractor(backbones, own.recipe.transforms, precision)
            extractors[own.inputs].start(device, precision)
        return extractors[own.inputs]

    members = []
    for own, predictor in zip(rows, predictors, strict=True):
        if not (use := own.recipe.strategy):
            continue
        member = Member(extractor(own), predictor.held_out(fold).model, [use, *own.recipe.heads])
        if hasattr(member.strategy, "export"):
            images = probe.images_for(about["patches"]["px"])
            before = member.strategy.predict_proba(probe.batch_of(member.extractor, images, pool))
            member = _exported(member, predictor, registry)
            member.extractor.start(device, precision)
            after = member.strategy.predict_proba(probe.batch_of(member.extractor, images, pool))
            is_fp32 = {*own.precisions, *member.extractor.precisions} <= {"fp32"}
            if abs(after - before).mean() > _MOST_MEAN_CHANGE[is_fp32]:
                raise InputError(f"What {use.record.name} exports does not predict as it does itself.")
        members.append(member)

    ensemble = (
        Stage(recipe.strategy, recipe.strategy.make(), task.trained)
        if row.members and recipe.strategy
        else None
    )
    correctors = [Stage(use, *own) for use, own in zip(recipe.correctors, fitted.correctors, strict=True)]
    last = recipe.aggregator
    aggregator = Stage(last, fitted.aggregator, task.samples.slide_classes) if last else None
    wants_features = any(
        "features" in each.use.record.needs for each in filter(None, [*correctors, aggregator])
    )
    return Model(about, members, ensemble, correctors, aggregator, extractor(row) if wants_features else None)


def _exported(member: Member, predictor: Predictor, registry: Registry) -> Member:
    """The trained networks take the place of the backbones, and so run as fast as those."""
    trained: Trained = member.strategy.export()
    row, backbones = predictor.row, []
    saved = predictor.fitter.saved or Saved(Path(), row.task.trained, (), Seen())
    for at, (use, network) in enumerate(zip(row.recipe.backbones, trained.networks, strict=True)):
        file = predictor.folder / f"exported-{at}.safetensors"
        write_model(replace(saved, path=file, backbones=(use.record.name,)), [network], trained.head)
        backbones.append(replace(use, options=use.options | {"weights": file}))
    transforms = list(row.recipe.transforms)
    transforms += [find_one(registry, Transform, trained.transform)] if trained.transform else []
    weight, bias = (each.detach().float().cpu().numpy() for each in (trained.head.weight, trained.head.bias))
    linear = Linear(weight, bias, trained.test_views)
    return Member(Extractor(backbones, transforms, member.extractor.precision), linear, member.uses)


def _about(row: Row, cell: Cell, predictors: list[Predictor]) -> dict[str, Any]:
    task, samples = row.task, row.task.samples
    origins = [each.origin(each.row) for each in predictors]
    notes = [*samples.notes, *(note for own in origins for note in own.notes), *cell.notes]
    every = [*samples.classes, *(name for name in cell.classes if name not in samples.classes)]
    outside = [
        use
        for own in (row, *row.members)
        for use in own.recipe.uses
        if use.entry and use.entry.package != GROUP
    ]
    counts = samples.table["label"].value_counts()
    return {
        "id": row.id,
        "recipe": row.recipe.recipe.tree,
        "classes": task.trained if row.recipe.strategy else (),
        "scored": samples.classes,
        "slide_classes": samples.slide_classes if row.recipe.aggregator else (),
        "backgrounds": samples.backgrounds,
        "colours": palette(every, task.suite.record.colours),
        "patches": _patches(samples, task.scan.decoded_bytes / 3),
        "data": {
            "suite": task.suite.identity["name"],
            "name": task.data_name,
            "synthetic": task.synthetic,
            "fingerprint": task.fingerprint,
            "n_samples": len(samples.table),
            "n_labelled": {name: int(counts[name]) for name in samples.classes},
            **{f"n_{name}s": own.nunique() for name, own in samples.table.filter(["group", "slide"]).items()},
        },
        "seed": task.seed,
        "needs": list(
            dict.fromkeys(
                f"the {use.record.kind} {use.record.name} ({how_to_get(use.identity)})" for use in outside
            )
        ),
        "backbones": [each for own in origins for each in own.backbones],
        "notes": list(dict.fromkeys(note.removeprefix(f"Row {row.id}: ") for note in notes)),
        **made_now(),
    }


def _patches(samples: Samples, areas: Any) -> dict[str, Any]:
    """What new data must be cut to."""
    scales = samples.table["mpp"].to_numpy(float) if "mpp" in samples.table else np.array([np.nan])
    mpp = float(np.median(scales)) if 0 < scales.max() <= SAME_SCALE * scales.min() else None
    return {
        "from": "fields" if samples.are_fields else "slides" if samples.slides else "files",
        "px": round(float(np.median(areas)) ** 0.5),
        "largest_px": round(float(areas.max()) ** 0.5),
        "mpp": mpp,
        "tiling": samples.tiling and vars(samples.tiling),
    }
