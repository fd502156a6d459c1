"""A row's pictures. They show the user's pixels, so they stay out of the leaderboard itself."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import PIL.Image

from histozoo.api.contracts import Array
from histozoo.api.errors import count, describe
from histozoo.data.files import flat_name, write_bytes
from histozoo.data.samples import Samples, positions
from histozoo.data.slides.pictures import Tiled, heat_map, overlaid, sheet, tinted, to_jpeg
from histozoo.data.splits import Fold
from histozoo.harness.chain import spaced
from histozoo.harness.fitter import Fitter
from histozoo.harness.plan import Row
from histozoo.report.gallery import COLOUR_MAPS, EXPLAINED, FOLDER, HEAT_MAPS, MISTAKES, PREVIEWS
from histozoo.report.maps import panels
from histozoo.report.predictions import class_columns, first_draw

if TYPE_CHECKING:
    from histozoo.harness.cell import Outcome

_SHOWN, _MISTAKES = 8, 12


def explanations(model: Any, fitter: Fitter, fold: Fold, chances: Array) -> bytes | None:
    """The same test patches for every row, so that rows can be compared. `chances` are the tested's."""
    tested, background = fold.tested, fitter.task.samples.backgrounds["patch"]
    shown = [at for at, name in enumerate(fitter.classes) if name != background][:_SHOWN]
    by_class = [np.flatnonzero(fitter.labels[tested] == at) for at in shown]
    rows = np.concatenate([own[spaced(len(own), _SHOWN // len(shown))] for own in by_class])
    if not len(rows):
        return None
    patches, labels = fitter.patches.at(tested[rows]), fitter.labels[tested[rows]]
    maps, chances = model.explain(patches, labels), chances[rows]
    pictures = []
    for at, (name, label) in enumerate(zip(patches.table["id"], labels, strict=True)):
        caption = f"{name}\n{fitter.classes[label]}: {chances[at][label]:.2f}"
        pictures.append((tinted(patches.pixels(at), np.asarray(maps[at])), caption))
    return sheet(pictures, "Grad-CAM for the true class, whose probability is given" + _mark(fitter.row))


def write_previews(samples: Samples, out: Path) -> None:
    for name, slide in samples.slides.items():
        path = out / PREVIEWS / f"{flat_name(name)}.jpg"
        if slide.preview and (not path.exists() or path.read_bytes() != slide.preview):
            write_bytes(path, slide.preview)


def write_pictures(row: Row, outcome: Outcome, explained: bytes | None, folder: Path) -> None:
    if explained:
        write_bytes(folder / FOLDER / EXPLAINED, explained)
    samples = row.task.samples
    if outcome.patches and row.portion.is_whole and not samples.stored:
        _write_mistakes(row, first_draw(pd.concat(outcome.patches)), folder / FOLDER)
    if outcome.maps or (samples.slides and not samples.are_fields and (outcome.patches or outcome.attention)):
        try:
            (_write_colour_maps if outcome.maps else _write_heat_maps)(row, outcome, folder / FOLDER)
        except OSError:
            raise
        except Exception as error:  # a picture is not worth a trained row
            outcome.notes.append(f"Row {row.id}: it has no maps ({describe(error)}).")


def _mark(row: Row) -> str:
    return ". Synthetic." if row.task.synthetic else "."


def _write_mistakes(row: Row, patches: pd.DataFrame, folder: Path) -> None:
    """The most confident are often wrong labels."""
    samples = row.task.samples
    wrong = patches[(patches["label"] != "") & (patches["label"] != patches["predicted"])]
    if wrong.empty:
        return
    columns = class_columns(wrong)
    codes = positions(wrong["predicted"].to_numpy(), list(columns))
    chances = wrong[list(columns.values())].to_numpy()[np.arange(len(wrong)), codes]
    worst, pictures = wrong.assign(chance=chances).nlargest(_MISTAKES, "chance"), []
    for at, line in zip(positions(worst["id"], samples.table["id"]), worst.itertuples(), strict=True):
        caption = f"{line.id}\n{line.label}, taken for {line.predicted} ({line.chance:.2f})"
        pictures.append((PIL.Image.fromarray(samples.image(at)), caption))
    legend = f"The most confident of {count(len(wrong), 'mistake')}{_mark(row)}"
    write_bytes(folder / MISTAKES, sheet(pictures, legend, key={}))


def _write_colour_maps(row: Row, outcome: Outcome, folder: Path) -> None:
    """Over the field itself where histozoo cut it, which shows whether the labels lie right."""
    assert outcome.maps
    fields, pictures = outcome.maps["fields"], []
    for field in (fields[at] for at in spaced(len(fields), _SHOWN)):
        cut, own = row.task.samples.slides.get(field["name"]), panels(outcome.maps, field)
        for title, picture in own.items():
            if cut and title == "truth":
                picture = overlaid(cut, picture)
            pictures.append((picture, f"{field['name']}\n{title}" if title == "truth" else f"\n{title}"))
    legend = "Hits are green and misses red" + _mark(row)
    write_bytes(folder / COLOUR_MAPS, sheet(pictures, legend, len(own), outcome.maps["colours"]))


def _confidence(table: pd.DataFrame, background: str | None) -> pd.Series:
    """That there is a lesion. Without a background class: in the true class."""
    if background is not None and f"p_{background}" in table:
        return 1 - table[f"p_{background}"]
    chances = [line.get(f"p_{line['label']}", np.nan) for line in table.to_dict("records")]
    return pd.Series(chances, table.index)


def _write_heat_maps(row: Row, outcome: Outcome, folder: Path) -> None:
    from histozoo.harness.regions import write_regions  # it brings shapely

    samples, legend = row.task.samples, "Attention, as a share of the slide's highest"
    if outcome.patches:
        patches, legend = first_draw(pd.concat(outcome.patches)), "Confidence in a lesion"
        patches = patches.assign(value=_confidence(patches, samples.backgrounds["patch"]))
    else:
        patches = pd.concat(outcome.attention)
    by_slide = dict(list(patches.groupby("slide")))
    captions = {name: samples.slide_labels[name] for name in by_slide}
    if outcome.slides:
        slides = first_draw(pd.concat(outcome.slides))
        for line in slides.assign(score=_confidence(slides, samples.backgrounds["slide"])).itertuples():
            captions[line.id] = f"{line.split}, {line.label}; slide score {line.score:.2f}"
    shown, pictures = _chosen(samples, list(by_slide)), {}
    for name in by_slide if row.portion.is_whole else shown:
        slide, own = samples.slides[name], by_slide[name]
        corners, values = own[["x", "y"]].to_numpy(), own["value"].to_numpy()
        picture = heat_map(slide, corners, values)
        if name in shown:
            pictures[name] = picture, f"{name}\n{captions[name]}"
        if row.portion.is_whole:
            write_bytes(folder / "slides" / f"{flat_name(name)}.jpg", to_jpeg(picture))
        if row.portion.is_whole and outcome.patches:
            lesion = corners[values > 0.5], "predicted lesion", ()
            write_regions(folder / "slides" / f"{flat_name(name)}.geojson", slide, [lesion])
    if shown:
        legend += ". True outline in green" * bool(samples.outside) + _mark(row)
        write_bytes(folder / HEAT_MAPS, sheet([pictures[name] for name in shown], legend))


def _lesion_size(slide: Tiled) -> float:
    return getattr(slide.lesion, "area", 0) * (slide.grid.slide_mpp or (1,))[0] ** 2


def _chosen(samples: Samples, names: list[str]) -> list[str]:
    """Lesions from the smallest to the largest, and two slides without."""
    clear = [name for name in names if samples.slide_labels[name] == samples.backgrounds["slide"]]
    marked = sorted(set(names) - set(clear), key=lambda name: (_lesion_size(samples.slides[name]), name))
    clear = [clear[at] for at in spaced(len(clear), max(2, _SHOWN - len(marked)))]
    return [marked[at] for at in spaced(len(marked), _SHOWN - len(clear))] + clear
