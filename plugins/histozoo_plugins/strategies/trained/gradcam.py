"""Grad-CAM: Selvaraju et al., ICCV 2017."""

from contextlib import ExitStack
from math import isqrt
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histozoo_plugins.strategies.trained.model import Classifier


def grad_cam(model: Classifier, pixels: list[Tensor], label: int) -> NDArray[Any]:
    """For one patch, on the first network: its last map, or the last tokens that reach the class token."""
    first, seen = model.branches[0].network, list[Tensor]()
    pixels = [each.to(first.mean.device) for each in pixels]

    def keep(module: nn.Module, arguments: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim in (3, 4) and output.requires_grad:
            seen.append(output)

    with ExitStack() as hooks, torch.enable_grad():
        for module in first.model.modules():
            hooks.enter_context(module.register_forward_hook(keep))
        inputs = [pixels[0].float().requires_grad_(), *pixels[1:]]
        features = [branch.network(each) for branch, each in zip(model.eval().branches, inputs, strict=True)]
        logits = model.head(torch.cat(features, dim=1))[0]
        seen = seen[-24:]
        slopes = torch.autograd.grad(logits[label] - logits.mean(), seen, allow_unused=True)
    last = getattr(first.model, "output_fmt", None) == "NHWC"
    for values, slope in zip(reversed(seen), reversed(slopes), strict=True):
        if slope is not None and (slope := _as_map(slope[0], last)).shape[1] > 1 and slope.any():
            weights = slope.mean(dim=(1, 2), keepdim=True)
            heat = (weights * _as_map(values[0], last)).sum(dim=0).relu().detach()
            return (heat / heat.max().clamp(min=1e-12)).cpu().numpy()
    raise ValueError("the network has no spatial layer")


def _as_map(values: Tensor, channels_last: bool) -> Tensor:
    """(channels, height, width). Class and register tokens come before the square of patch tokens."""
    if values.ndim == 3:
        return values.permute(2, 0, 1) if channels_last else values
    side = isqrt(len(values))
    return values[-side * side :].T.reshape(-1, side, side)
