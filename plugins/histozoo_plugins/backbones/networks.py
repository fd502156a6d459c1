"""The ImageNet networks of the three studies."""

from functools import partial
from typing import Any

import histozoo

# name, hub id, commit, licence. The tag is pinned because timm's bare names change between releases.
_TIMM = (
    ("resnet18", "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "Apache-2.0"),
    ("resnet50", "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", "Apache-2.0"),
    ("vgg16", "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", "BSD-3-Clause"),
    ("vgg19", "timm/vgg19.tv_in1k", None, None),
    ("densenet201", "timm/densenet201.tv_in1k", "8d2e0f14ef7363343a1a15d6535db01e161ab3a9", "Apache-2.0"),
    ("inception-v3", "timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c", "Apache-2.0"),
)
# name, torchvision's name, size. timm has none of these.
_TORCHVISION = (
    ("alexnet", "alexnet", 227),  # the GLUT-1 study's size
    ("googlenet", "googlenet", 224),
    ("shufflenet-v2", "shufflenet_v2_x1_0", 224),
)
_TORCHVISION_WEIGHTS = "IMAGENET1K_V1"


def _torchvision(architecture: str, pretrained: bool) -> Any:
    from torch import nn
    from torchvision import models

    named: dict[str, Any] = {"weights": _TORCHVISION_WEIGHTS} if pretrained else {}
    if architecture == "googlenet" and not pretrained:
        # torchvision sets these itself when it loads weights, and refuses aux_logits=False beside them.
        named = {"transform_input": True, "aux_logits": False, "init_weights": False}
    model = models.get_model(architecture, **named)
    if hasattr(model, "fc"):
        model.fc = nn.Identity()
    else:
        model.classifier[-1] = nn.Identity()  # leaves AlexNet's fc7
    return model


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    imagenet = partial(histozoo.Backbone, pretraining=("ImageNet-1k",))
    from_hub = [
        imagenet(
            name,
            source=source,
            revision=commit,
            licence=licence,
            summary=source,
            weights_tried=name != "vgg19",
        )
        for name, source, commit, licence in _TIMM
    ]
    return from_hub + [
        imagenet(
            name,
            network=partial(_torchvision, architecture),
            revision=_TORCHVISION_WEIGHTS,
            size_px=size_px,
            mean=(0.485, 0.456, 0.406),
            std=(0.229, 0.224, 0.225),
            interpolation="bilinear",
            summary=f"torchvision's {architecture}",
            weights_tried=False,
        )
        for name, architecture, size_px in _TORCHVISION
    ]
