"""Six tissues of the heart and vessels, classified by block and corrected by an ontology.

"Using an ontology of the human cardiovascular system to improve the classification of histological images".
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import histozoo
from histozoo import Recipe
from histozoo_suites.training import for_trained

_CORRECTIONS = ("", "ontology-organ", "ontology-organ+ontology-epithelium")
_CASCADE = Recipe("lbp", head="cascade-svm")
_COLOURS = {
    "EA": "orange",
    "LV": "yellow",
    "MA": "violet",
    "HE": "green",
    "LC": "blue",
    "LR": "fuchsia",
    "EP": "pink",
}
# The folders of the study's earlier public release, such as elasticTrain and veinTest.
_RELEASE = {"connective": "LC", "elastic": "EA", "heart": "HE", "muscular": "MA", "vein": "LV", "light": "LR"}
_FOLDER = re.compile(r"([a-z]+?)[ _-]?(train|test)", re.IGNORECASE)

_PUBLISHED = histozoo.Published(
    '"Using an ontology of the human cardiovascular system to improve the classification of histological '
    'images". Its text gives these F-scores, and the others only as charts.',
    ("F-score", "EA", "EP"),
    (
        ("LBP and cascade, after both corrections", ".886", ".769"),
        ("fine-tuned ResNet", "", "finds none"),
        ("vote of three networks", ".20 lower", "finds none"),
        ("vote of four networks", ".23 lower", "finds none"),
    ),
)
_PAPER_NOTES = (
    "The paper protocol keeps the study's weak points: a field has one organ, which is the commonest, "
    "no organ holds another, and every block that is ruled out becomes LC.",
    "The study does not give the depth of its ResNet, the networks' training, the SVMs' settings or the "
    "share of test fields. Here they are 50 layers, histozoo's defaults, tuned on inner folds, and a fifth.",
)


def _read(data: Path) -> Any:
    """The public release as a table. Any other layout is histozoo's to read."""
    places = [data, *data.iterdir()] if data.is_dir() else []
    folders = [
        (folder, named)
        for place in places
        if place.is_dir() and place.name != "__MACOSX"
        for folder in sorted(place.iterdir())
        if folder.is_dir() and (named := _FOLDER.fullmatch(folder.name))
    ]
    if not any(named[1].lower() in _RELEASE for _, named in folders):
        return data
    import pandas as pd

    rows = [
        (file.relative_to(data).as_posix(), _RELEASE.get(named[1].lower(), named[1]), named[2])
        for folder, named in folders
        for file in sorted(folder.glob("[!.]*"))
        if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
    ]
    return pd.DataFrame(rows, columns=["path", "label", "split"])


def _phantom(folder: Path) -> Path:
    from histozoo_suites.vessel_phantom import draw_cohort

    return draw_cohort(folder)


def _corrected(recipes: Sequence[Recipe], corrections: Sequence[str]) -> list[Recipe]:
    return [replace(recipe, corrector=corrector) for recipe in recipes for corrector in corrections]


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    networks = [Recipe("resnet18", strategy="finetune"), Recipe("resnet50"), Recipe("resnet18")]
    corrections = (*_CORRECTIONS, "neighbours")
    default = histozoo.Suite(
        "cardiovascular",
        summary="Fields cut into blocks: what an ontology, and what plain context, add to a classifier",
        recipes=_corrected(
            [_CASCADE, Recipe("colour"), *networks, Recipe(strategy="vote", members=networks)], corrections
        ),
        methods=_corrected([Recipe()], corrections),
        read=_read,
        phantom=_phantom,
        phantom_options=["resnet18:size_px=48", "resnet50:size_px=32", *for_trained("epochs=1")],
        tiling=histozoo.Tiling(mpp="native", patch_px=100, tissue="all"),
        untrained=["EP", "epithelium"],
        colours=_COLOURS,
        metric="macro_f1",
        published=_PUBLISHED,
    )
    # In the study's order of merit, which breaks the votes' ties.
    tuned = [Recipe(name, strategy="finetune") for name in ("resnet50", "vgg16", "vgg19", "inception-v3")]
    votes = [Recipe(strategy="vote", members=tuned[:size]) for size in (3, 4)]
    paper = replace(
        default,
        recipes=_corrected([_CASCADE, *tuned, *votes], _CORRECTIONS),
        methods=_corrected([replace(_CASCADE, backbone=""), Recipe(strategy="finetune")], _CORRECTIONS),
        options=[
            "cascade-svm:hierarchy=EA|elastic/LV|vein",
            "ontology-organ:vote=count,fallback=LC,inferred=false,rival=none,close=none",
            "ontology-epithelium:beside=smooth-muscle",
        ],
        phantom_options=[],
        cross_validate=False,
        notes=_PAPER_NOTES,
    )
    return [replace(default, protocols={"paper": paper})]
