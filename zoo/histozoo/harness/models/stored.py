"""A model that was fitted on stored features. It has no network, and takes such files in place of pixels."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.api.tiling import Tiling
from histozoo.data.files import printable
from histozoo.data.samples import Samples
from histozoo.data.stored.files import open_features
from histozoo.data.stored.folder import feature_files
from histozoo.data.stored.rows import rows_of
from histozoo.harness.extractor import Batch
from histozoo.harness.inputs import Input, Listing, told_apart
from histozoo.harness.models.model import Judged, Model


def describe_stored(samples: Samples) -> dict[str, Any]:
    """For model.json."""
    if not (stored := samples.stored):
        return {}
    if len(stored.backbones) > 1:
        raise InputError(f"A model takes one encoder's files, so it cannot join {some(stored.backbones)}.")
    return {"stored": {"kind": stored.kind, "width": stored.first.width, "encoder": stored.first.encoder}}


@dataclass(frozen=True)
class Files:
    """In place of a `Cutter`."""

    stored: Mapping[str, Any]
    """About the features that the model learnt from."""
    typed: Mapping[str, Any]

    def find(self, names: Sequence[str], out: Path) -> list[Input]:
        for flag in self.typed:
            raise InputError(
                f"--{flag.replace('_', '-')} is for cutting slides, and this model takes features."
            )
        try:
            paths = [path for name in names for path in feature_files(Path(name).expanduser())]
        except InputError as error:
            raise InputError(
                f"{error} This model was fitted on stored features, and takes only those."
            ) from None
        if not (by_place := {os.path.abspath(path): path for path in paths}):
            raise InputError("Name at least one .h5 file of features, or a folder of them.")
        uses = Counter(Path(path).stem for path in by_place)
        ids = (
            printable(Path(path).stem if uses[Path(path).stem] == 1 else path) for path in by_place.values()
        )
        pairs = zip(by_place.items(), ids, strict=True)
        return told_apart([Input(name, place, Tiling(), id=own) for (place, name), own in pairs])

    def with_tiling(self, given: Input) -> Input:
        return given

    def doubts(self, given: Input, table: pd.DataFrame) -> list[str]:
        return []

    def list_patches(self, given: Input) -> tuple[Listing, pd.DataFrame]:
        """The listing's `features` are the table's."""
        file, own = open_features(given.path), self.stored
        if not file.n_rows:
            return _listing(np.empty((0, 0))), pd.DataFrame()
        if file.width != own["width"]:
            raise InputError(f"it has {file.width:,} features a row, and the model takes {own['width']:,}")
        if file.encoder and own["encoder"] not in (None, file.encoder):
            raise InputError(f"its features are from {file.encoder}, and the model's from {own['encoder']}")
        if file.n_rows > 1 if own["kind"] == "vectors" else file.is_vector:
            has, wanted = ("slide", "patch") if file.is_vector else ("patch", "slide")
            raise InputError(f"it has one vector a {has}, and the model takes one a {wanted}")
        if file.beside == "ids":
            table = pd.DataFrame({"id": file.ids()})
        else:
            table = pd.DataFrame({"id": [given.id]}) if own["kind"] == "vectors" else rows_of(file, given.id)
            table = table.assign(slide=given.id)
        features = np.empty((len(table), file.width), np.float32)
        file.read(table.index.to_numpy(), features, np.arange(len(table)))
        return _listing(features), table.reset_index(drop=True)


def _listing(features: Array) -> Listing:
    return Listing(len(features), lambda at: features[at].copy, str, 0, {"features": features})


def judge_stored(
    model: Model, listing: Listing, table: pd.DataFrame, pool: Executor
) -> tuple[Array, list[Judged], Array | None, list[str]]:
    """What the networks and members would have made of pixels."""
    features = listing.columns["features"]
    batches = {own: Batch(own, (), pool, table.copy, {0: features}) for own in model.extractors}
    return np.arange(len(table)), model.judge(batches), features if model.later else None, []
