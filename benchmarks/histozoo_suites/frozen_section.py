"""How many labelled slides each initialisation needs to find metastases in frozen sections.

"Effectiveness of transfer learning for enhancing tumor classification with a convolutional neural
network on frozen sections".
"""

from dataclasses import replace
from pathlib import Path

import histozoo
from histozoo import Recipe
from histozoo_suites.training import for_trained

_STARTS = ("scratch", "finetune", "finetune:init=in-domain")
_FROZEN = Recipe(transform="macenko", aggregator="smoothed-max")
_STUDY = Recipe(transform="macenko+affine", aggregator="smoothed-max")
_NETWORK = "inception-v3:size_px=448"
_SCHEDULE = (
    "epochs=50,optimiser=sgd,rate=0.0005,head_rate=0.0005,decay=false,dropout=0.5,balanced=false,flips=false"
)
_RATES = (0.05, 0.005, 0.0005, 0.00005, 0.000005)

_PUBLISHED = histozoo.Published(
    '"Effectiveness of transfer learning for enhancing tumor classification with a convolutional neural '
    'network on frozen sections". From scratch, its external AUC was .437 to .540. Blanks are not at hand.',
    ("AUC", "2% (3)", "4% (6)", "8% (12)", "20% (25)", "40% (50)", "100% (157)"),
    (
        ("patch, CAMELYON16 start", ".843", ".881", ".895", ".912", ".929", ".944"),
        ("patch, ImageNet start", "", "", "", "", "", ".943"),
        ("slide, CAMELYON16 start", ".814", ".874", ".873", ".867", ".878", ".886"),
        ("external slide, CAMELYON16 start", ".689", ".667", ".695", ".763", ".749", ".804"),
        ("external slide, ImageNet start", ".592", ".625", ".667", ".723", ".819", ".798"),
    ),
)
_PAPER_NOTES = (
    "The paper protocol keeps the study's weak points: it reads every slide at level 0 whatever its scale, "
    "draws each subset once, and tests patches as if those of one slide were independent.",
    "The study gives no stain method, unit of rotation, batch or epochs. Here they are Macenko, degrees, "
    "32 and at most 50. Training patches are drawn from the slide's grid, and all test patches count.",
)


def _phantom(folder: Path) -> Path:
    from histozoo_suites.node_phantom import draw_cohort

    return draw_cohort(folder)


def _pretrain_phantom(folder: Path) -> Path:
    from histozoo_suites.node_phantom import PRETRAINING, draw_cohort

    return draw_cohort(folder, PRETRAINING, seed=1)


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    probe = replace(_FROZEN, backbone="resnet18")
    others = ("top-k", "mean", "largest-lesion", "mean-pool", "abmil")
    default = histozoo.Suite(
        "frozen-section",
        summary="Whole slides: how many must be labelled, from random, ImageNet and in-domain weights",
        recipes=[
            *(replace(probe, strategy=start) for start in reversed(_STARTS)),
            probe,
            *(replace(probe, aggregator=name) for name in others),
        ],
        methods=[_FROZEN],
        phantom=_phantom,
        pretrain_phantom=_pretrain_phantom,
        phantom_options=["resnet18:size_px=64", *for_trained("epochs=3")],
        tiling=histozoo.Tiling(mpp=0.5, patch_px=224, stride_px=160),
        fractions=(0.02, 0.04, 0.08, 0.2, 0.4, 1.0),
        tests={"slide": "delong", "patch": "bootstrap"},
        metric="auc",
        published=_PUBLISHED,
    )
    methods = [replace(_STUDY, strategy=start) for start in reversed(_STARTS)]
    paper = replace(
        default,
        recipes=[replace(method, backbone=_NETWORK) for method in methods],
        methods=methods,
        options=for_trained(_SCHEDULE),
        phantom_options=[],
        tiling=histozoo.Tiling(
            mpp="native", patch_px=448, stride_px=320, tissue="otsu", background_ratio=1.2
        ),
        train_groups=(3, 6, 12, 25, 50, 157),
        draws=1,
        cross_validate=False,
        tests={"slide": "hanley-mcneil", "patch": "hanley-mcneil"},
        notes=_PAPER_NOTES,
    )
    swept = [
        replace(
            method,
            strategy=f"{method.strategy}{',' if ':' in method.strategy else ':'}rate={rate},head_rate={rate}",
        )
        for rate in _RATES
        for method in methods
    ]
    sweep = replace(
        paper,
        recipes=[replace(method, backbone=_NETWORK) for method in swept],
        methods=swept,
        fractions=(0.2, 0.4, 1.0),
        train_groups=(25, 50, 157),
    )
    return [replace(default, protocols={"paper": paper, "rate-sweep": sweep})]
