"""A small synthetic cohort, for a first run."""

from pathlib import Path

import histozoo


def _phantom(folder: Path) -> Path:
    from histozoo_suites.tissue_phantom import draw_cohort

    return draw_cohort(folder)


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    backbones, heads = ("colour", "lbp", "resnet18"), ("logistic", "knn")
    recipes = [histozoo.Recipe(backbone, head=head) for backbone in backbones for head in heads]
    summary = "Four synthetic tissues from ten synthetic patients"
    return [histozoo.Suite("demo", recipes=recipes, phantom=_phantom, summary=summary)]
