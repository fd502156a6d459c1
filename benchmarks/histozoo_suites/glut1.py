"""Five-class scoring of GLUT-1 immunohistochemistry, or of any ordinal IHC.

Al Zorgani, Ugail, Pors and Dauda, J Digit Imaging 2023, doi:10.1007/s10278-023-00859-0.
"""

from dataclasses import replace
from pathlib import Path

import histozoo
from histozoo import Recipe
from histozoo_suites.training import for_trained

_NETWORKS = ("alexnet", "vgg16", "googlenet", "resnet50", "densenet201", "shufflenet-v2")
_SVM = Recipe(transform="deconvolve+six-views", strategy="frozen", head="ecoc-svm")
_TUNED = replace(_SVM, strategy="finetune")
_SCHEDULE = (
    "epochs=90,batch=128,optimiser=sgd,rate=0.0001,head_rate=0.002,"
    "early_stop=false,flips=false,every_view=true"
)
_FEAT_CONCAT = replace(_SVM, backbone="densenet201+resnet50+googlenet", head="l1-select+ecoc-svm")

_PUBLISHED = histozoo.Published(
    "Al Zorgani, Ugail, Pors and Dauda, J Digit Imaging 2023, doi:10.1007/s10278-023-00859-0. "
    "Its minutes are on a GTX 1070, and a blank is a figure that its text does not give.",
    ("network", "fine-tuned accuracy, %", "fine-tuning, minutes", "SVM accuracy, %", "SVM, minutes"),
    (
        ("AlexNet", "95.14", "45", "", "29"),
        ("VGG16", "92.57", "90", "", "35"),
        ("GoogLeNet", "95.17", "270", "", "49"),
        ("ResNet-50", "96.86", "120", "", "44"),
        ("DenseNet-201", "94.00", "300", "97.43", "58"),
        ("ShuffleNet", "91.17", "200", "", "32"),
        ("Feat-Concat", "", "", "98.86", ""),
    ),
)
_PAPER_NOTES = (
    "The paper protocol keeps the study's weak points: it splits by image, not by patient or core, "
    "and Feat-Concat's three networks were chosen by their test accuracy.",
    "The study used the first ShuffleNet, where this has ShuffleNet V2, and it had no dab-share row.",
)


def _phantom(folder: Path) -> Path:
    from histozoo_suites.ihc_phantom import draw_cohort

    return draw_cohort(folder)


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    default = histozoo.Suite(
        "glut1",
        summary="Ordinal IHC scores: frozen, fused and fine-tuned networks against the stained share",
        recipes=[
            Recipe("colour", head="ordinal"),
            Recipe("resnet18", head="logistic"),
            Recipe("resnet18", head="ordinal"),
            Recipe("resnet18", "deconvolve", head="ordinal"),
            Recipe("resnet50", head="ordinal"),
            Recipe("resnet18+resnet50+densenet201", head="pick-backbones+ordinal"),
            Recipe("resnet18", strategy="finetune"),
        ],
        baselines=[Recipe("dab-share", head="ordinal")],
        phantom=_phantom,
        metric="kappa",
        ordinal=True,
        published=_PUBLISHED,
    )
    paper = replace(
        default,
        recipes=[replace(method, backbone=name) for method in (_TUNED, _SVM) for name in _NETWORKS]
        + [_FEAT_CONCAT],
        methods=[_TUNED, _SVM],
        options=for_trained(_SCHEDULE),
        split="random",
        cross_validate=False,
        metric="accuracy",
        notes=_PAPER_NOTES,
    )
    return [replace(default, protocols={"paper": paper})]
