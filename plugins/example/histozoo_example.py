"""A network that needs no download, and a scikit-learn head."""

import histozoo


def edge_filters(scales: int = 3):
    """At each scale, a map of how steeply each colour changes across and down."""
    import torch
    from torch import nn

    class Edges(nn.Module):
        def __init__(self):
            super().__init__()
            sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
            self.register_buffer("filters", torch.stack([sobel, sobel.T]).repeat(3, 1, 1)[:, None])

        def forward(self, images):
            smaller = (nn.functional.avg_pool2d(images, 2**scale) for scale in range(scales))
            return [nn.functional.conv2d(each, self.filters, groups=3).abs() for each in smaller]

    return Edges().eval()


def extra_trees(trees: int = 200):
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(trees, class_weight="balanced")


@histozoo.hookimpl
def histozoo_backbones():
    settings = {"size_px": 96, "mean": (0.5,), "std": (0.25,), "stages": "all", "revision": "1"}
    return [histozoo.Backbone("edges", network=edge_filters, summary="Edges at three scales", **settings)]


@histozoo.hookimpl
def histozoo_heads():
    return [histozoo.Head("extra-trees", extra_trees, summary="Extremely randomised trees")]
