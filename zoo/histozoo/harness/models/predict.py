"""`histozoo.predict`: a saved model on new patches, fields and slides."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Image, Predictions
from histozoo.api.errors import InputError, some
from histozoo.api.records import Device, Precision
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.files import digest, write_json
from histozoo.harness import arguments
from histozoo.harness.extractor import Batch, Prepared
from histozoo.harness.inputs import Input, Listing
from histozoo.harness.models import output, probe
from histozoo.harness.models.folder import ABOUT, read_model
from histozoo.harness.models.inputs import Cutter, list_patches
from histozoo.harness.models.model import Judged, Model, Scored, check_precision
from histozoo.harness.models.output import Predicted
from histozoo.harness.models.stored import Files, judge_stored
from histozoo.harness.outcomes import Outcome, attempt_each
from histozoo.harness.predictions import by_slide, lacking
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.slides import attention_of
from histozoo.harness.stream import Stream
from histozoo.report.predictions import rounded
from histozoo.report.spreadsheet import write_csv


def predict(
    model: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    plugin: Plugins = (),
    trust_remote_code: bool = False,
    mpp: float | Literal["native"] | None = None,
    patch_px: int | None = None,
    stride_px: int | None = None,
    slide_mpp: float | None = None,
    tissue: TissueRule | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    out: str | os.PathLike[str] = "histozoo-predictions",
) -> Predicted:
    """Slides and fields are cut as the model's own data was. Finished inputs are skipped.

    An input that fails costs no other. If all do, it raises `InputError`.
    """
    arguments.check_hardware(precision, device)
    check_precision(precision)
    Tiling().changed(**(typed := arguments.cutting(locals())))
    out = arguments.output_folder(out)
    path = arguments.one_path(model)
    folder = path.parent if path.name == ABOUT else path
    loaded, answers = read_model(folder, load_plugins(plugin), trust_remote_code)
    output.check_unused(out, loaded.about["id"])
    stored = loaded.about.get("stored")
    cutter = Files(stored, typed) if stored else Cutter(loaded.about["patches"], typed)
    found = cutter.find(arguments.paths(inputs), out)
    with Stream() as stream:
        for extractor in loaded.extractors:
            extractor.start(device, precision)
            extractor.warm(stream.pool)
        try:
            probe.check(loaded, answers, stream.pool)
        except InputError as error:
            raise InputError(
                f"{folder}: {error}. Use the plugins and libraries that it was fitted with, or fit it again."
            ) from None
        outcomes = attempt_each(_Job(loaded, cutter, out, stream).predict, found)
    output.gather(out, outcomes)
    return Predicted(out, outcomes)


@dataclass
class _Job:
    model: Model
    cutter: Cutter | Files
    out: Path
    stream: Stream

    def predict(self, given: Input) -> Outcome:
        given = self.cutter.with_tiling(given)
        (base, earlier), model = output.find_place(self.out, given), self.model
        precisions = [sorted(own.precisions) for own in model.extractors]
        rows = None if given.table is None else given.table.to_dict("list")
        key = digest([given.name, given.id, given.stamp, vars(given.tiling), given.mpp, rows, precisions])
        file = output.file_of(base, "patch")
        if earlier.get("key") == key and file.exists():
            return Outcome(given.name, "already done", file, earlier["n_patches"], earlier["note"])
        files = self.cutter if isinstance(self.cutter, Files) else None
        listing, table = files.list_patches(given) if files else list_patches(given, self.stream.readers.map)
        if not listing.count:
            return Outcome(given.name, "no tissue")
        if not model.members and (last := model.aggregator) and (missing := lacking(last.use.record, table)):
            raise InputError(f"the model scores whole slides, and needs {some(missing)} for every patch")
        kept, judged, features, notes = self._through_networks(given.name, listing, table)
        scored = model.finish(table.iloc[kept].reset_index(drop=True), judged, features)
        note = " ".join([*_verdict(scored.slides), *self.cutter.doubts(given, table), *notes, *scored.notes])
        output.claim(self.out, model.about["id"])
        record = {"place": digest(given.path), "n_patches": len(kept), "note": note}
        write_json(output.record_of(base), record)
        self._write(base, given, listing, scored)
        write_json(output.record_of(base), record | {"key": key})
        return Outcome(given.name, "done", file, len(kept), note)

    def _through_networks(
        self, name: str, listing: Listing, table: pd.DataFrame
    ) -> tuple[Array, list[Judged], Array | None, list[str]]:
        """The patches that could be decoded, what each member makes of them, their features, and notes."""
        if isinstance(self.cutter, Files):
            return judge_stored(self.model, listing, table, self.stream.pool)
        model, extractors = self.model, self.model.extractors
        slides = table["slide"].tolist() if "slide" in table else [""] * listing.count
        estimates = {
            (slide, own): self.stream.survey(own.chain, listing, rows.tolist())
            for slide, rows in by_slide(table).items()
            for own in extractors
            if slide
        }

        def prepare(at: int, image: Image) -> list[Prepared]:
            return [own.prepare(image, estimates.get((slides[at], own))) for own in extractors]

        def lines(rows: Array) -> pd.DataFrame:
            return table.iloc[rows].reset_index(drop=True)

        kept, judged, features, n_passed = [np.empty(0, int)], [], [], 0
        for numbers, found in self.stream.chunks(name, listing, prepare):
            batches = {
                own: Batch(own, prepared, self.stream.pool, partial(lines, numbers))
                for own, prepared in zip(extractors, zip(*found, strict=True), strict=True)
            }
            kept.append(numbers)
            judged.append(model.judge(batches))
            features += [batches[model.later].features()] if model.later else []
            n_passed += sum(extractors[0].chain.passes(each[0].estimates) for each in found)
        listing.refuse_if_ruined(numbers := np.concatenate(kept))
        whole: list[Judged] = [
            tuple(map(np.concatenate, zip(*own, strict=True))) for own in zip(*judged, strict=True)
        ]
        notes = listing.notes(numbers, n_passed)
        return numbers, whole, np.concatenate(features) if features else None, notes

    def _write(self, base: Path, given: Input, listing: Listing, scored: Scored) -> None:
        patches, last, attention = scored.patches, self.model.aggregator, None
        table = _table(patches) | {name: patches.table.get(name) for name in ("slide", "x", "y")}
        if self.model.correctors:
            table |= {"uncorrected": scored.uncorrected, "changed_by": patches.reasons}
        if last and hasattr(last.made, "attend"):
            attention = attention_of(last.made, patches) if scored.slides else None
            table["attention"] = None if attention is None else attention.round(6)
        write_csv(output.file_of(base, "patch"), pd.DataFrame(table | {"input": given.name}))
        if scored.slides:
            slides = _table(replace(scored.slides, probabilities=rounded(scored.slides.probabilities)))
            write_csv(output.file_of(base, "slide"), pd.DataFrame(slides | {"input": given.name}))
        if listing.tiled:
            from histozoo.harness.models.maps import write_maps

            caption = "\n".join([given.id, *_verdict(scored.slides)])
            write_maps(base, listing.tiled, patches, attention, self.model.about, caption)


def _table(own: Predictions) -> dict[str, Any]:
    chances = {f"p_{name}": column for name, column in zip(own.classes, own.probabilities.T, strict=True)}
    return {"id": own.table["id"]} | ({"predicted": own.predicted, **chances} if chances else {})


def _verdict(slides: Predictions | None) -> list[str]:
    if not slides or len(slides.table) > 1:
        return []
    return [f"Slide: {slides.predicted[0]} ({slides.probabilities.max():.2f})."]
