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
    from histozoo.data.slides.pictures import sheet, tinted

    tested, background = fold.tested, fitter.task.samples.backgrounds["patch"]
    shown = [at for at, name in enumerate(fitter.classes) if name != background][:_SHOWN]
    by_class = [np.flatnonzero(fitter.labels[tested] == at) for at in shown]
    rows = np.concatenate([own[spaced(len(own), _SHOWN // len(shown))] for own in by_class])
    if not len(rows):
        return None
    patches, labels = fitter.patches.at(tested[rows]), fitter.labels[tested[rows]]
    maps, chances = model.explain(patches, labels), chances[rows]
    pictures = [
        (
            tinted(patches.pixels(at), np.asarray(maps[at])),
            f"{name}\n{fitter.classes[label]}: {chances[at][label]:.2f}",
        )
        for at, (name, label) in enumerate(zip(patches.table["id"], labels, strict=True))
    ]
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
    from histozoo.data.slides.pictures import sheet

    wrong, samples = (
        patches[(patches["label"] != "") & (patches["label"] != patches["predicted"])],
        row.task.samples,
    )
    if len(wrong):
        columns = class_columns(wrong)
        chances = wrong[list(columns.values())].to_numpy()[
            np.arange(len(wrong)), positions(wrong["predicted"].to_numpy(), list(columns))
        ]
        worst = wrong.assign(chance=chances).nlargest(_MISTAKES, "chance")
        pictures = [
            (
                PIL.Image.fromarray(samples.image(at)),
                f"{line.id}\n{line.label}, taken for {line.predicted} ({line.chance:.2f})",
            )
            for at, line in zip(
                positions(worst["id"].to_numpy(), samples.table["id"]), worst.itertuples(), strict=True
            )
        ]
        legend = f"The most confident of {count(len(wrong), 'mistake')}{_mark(row)}"
        write_bytes(folder / MISTAKES, sheet(pictures, legend, key={}))


def _write_colour_maps(row: Row, outcome: Outcome, folder: Path) -> None:
    """Over the field itself where histozoo cut it, which shows whether the labels lie right."""
    from histozoo.data.slides.pictures import overlaid, sheet

    assert outcome.maps
    fields, pictures = outcome.maps["fields"], []
    for field in (fields[at] for at in spaced(len(fields), _SHOWN)):
        cut, own = row.task.samples.slides.get(field["name"]), panels(outcome.maps, field)
        for title, picture in own.items():
            if cut and title == "truth":
                picture = overlaid(cut.canvas, cut.grid, cut.corners, picture)
            pictures.append((picture, f"{field['name']}\n{title}" if title == "truth" else f"\n{title}"))
    legend = "Hits are green and misses red" + _mark(row)
    write_bytes(folder / COLOUR_MAPS, sheet(pictures, legend, len(own), outcome.maps["colours"]))


def _confidence(table: pd.DataFrame, background: str | None) -> pd.Series:
    """That there is a lesion. Without a background class: in the true class."""
    if background is not None and f"p_{background}" in table:
        return 1 - table[f"p_{background}"]
    return pd.Series(
        [line.get(f"p_{line['label']}", np.nan) for line in table.to_dict("records")], table.index
    )


def _write_heat_maps(row: Row, outcome: Outcome, folder: Path) -> None:
    from histozoo.data.slides.pictures import heat_map, sheet, to_jpeg
    from histozoo.harness.regions import write_regions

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
        for line, score in zip(
            slides.itertuples(), _confidence(slides, samples.backgrounds["slide"]), strict=True
        ):
            captions[line.id] = f"{line.split}, {line.label}; slide score {score:.2f}"
    shown, pictures = _chosen(samples, list(by_slide)), dict[str, Any]()
    for name in by_slide if row.portion.is_whole else shown:
        slide, own = samples.slides[name], by_slide[name]
        corners, values = own[["x", "y"]].to_numpy(), own["value"].to_numpy()
        picture = heat_map(slide.canvas, slide.grid, corners, values, slide.lesion)
        pictures |= {name: picture} if name in shown else {}
        if row.portion.is_whole:
            write_bytes(folder / "slides" / f"{flat_name(name)}.jpg", to_jpeg(picture))
        if row.portion.is_whole and outcome.patches:
            lesion = corners[values > 0.5], "predicted lesion", ()
            write_regions(folder / "slides" / f"{flat_name(name)}.geojson", slide, [lesion])
    if shown:
        legend += ". True outline in green" * bool(samples.outside) + _mark(row)
        write_bytes(
            folder / HEAT_MAPS,
            sheet([(pictures[name], f"{name}\n{captions[name]}") for name in shown], legend),
        )


def _chosen(samples: Samples, names: list[str]) -> list[str]:
    """Lesions from the smallest to the largest, and two slides without."""
    sizes = {
        name: getattr(samples.slides[name].lesion, "area", 0)
        * (samples.slides[name].grid.slide_mpp or (1,))[0] ** 2
        for name in names
    }
    clear = [name for name in names if samples.slide_labels[name] == samples.backgrounds["slide"]]
    marked = sorted(set(names) - set(clear), key=lambda name: (sizes[name], name))
    clear = [clear[at] for at in spaced(len(clear), max(2, _SHOWN - len(marked)))]
    return [marked[at] for at in spaced(len(marked), _SHOWN - len(clear))] + clear
