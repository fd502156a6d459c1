"""A network with its preprocessing and pooling: bytes in, features out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from histozoo.api.contracts import Image
from histozoo.api.errors import InputError
from histozoo.api.records import Backbone
from histozoo.data.images import resize


@dataclass(frozen=True)
class Output:
    """A vector (batch, C), a map (batch, C, H, W) or a network's patch tokens (batch, N, C)."""

    values: Tensor
    class_token: Tensor | None = None


@dataclass(frozen=True)
class Loaded:
    """What a library's loader returns: the network, how to call it, and its own preprocessing."""

    model: nn.Module
    outputs: Callable[[Any, Tensor], Sequence[Output]]
    preprocessing: dict[str, Any]


def channels_first(model: nn.Module, values: Tensor) -> Tensor:
    """Some of timm's models, such as Swin, declare that their maps are (batch, H, W, C)."""
    last = values.ndim == 4 and getattr(model, "output_fmt", None) == "NHWC"
    return values.permute(0, 3, 1, 2) if last else values


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, loaded: Loaded, record: Backbone) -> None:
        super().__init__()
        self.model, self._outputs, self.pooling = loaded.model, loaded.outputs, record.pooling
        own = {"interpolation": "bicubic", **loaded.preprocessing}
        self.preprocessing: dict[str, Any] = {}
        for name in ("size_px", "mean", "std", "interpolation"):
            self.preprocessing[name] = getattr(record, name) or own.get(name)
            if not self.preprocessing[name]:
                raise InputError(
                    f"{record.source} does not state its {name}. Add its preprocessor_config.json, "
                    "or give options such as size_px=224,mean=0.485/0.456/0.406,std=0.229/0.224/0.225."
                )
        for name in ("mean", "std"):
            values = 255 * torch.tensor(self.preprocessing[name], dtype=torch.float32)
            self.register_buffer(name, values.view(1, -1, 1, 1), persistent=False)

    def resize(self, image: Image) -> Image:
        return resize(image, self.preprocessing["size_px"], self.preprocessing["interpolation"])

    def forward(self, images: Tensor) -> Tensor:
        """(batch, size, size, 3) uint8 to (batch, width)."""
        normalised = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return torch.cat([self._pool(output) for output in self._outputs(self.model, normalised)], dim=1)

    def _pool(self, output: Output) -> Tensor:
        values, token, pooling = output.values, output.class_token, self.pooling
        if values.ndim == 2:
            if pooling != "default":
                raise InputError(f"pooling={pooling} does not apply: this network returns a vector.")
            return values
        axes = (1,) if values.ndim == 3 else (2, 3)
        if pooling == "max":
            return values.amax(axes)
        if pooling == "mean" or (pooling == "default" and token is None):
            return values.mean(axes)
        if token is None:
            raise InputError(f"pooling={pooling} does not apply: this network has no class token.")
        return torch.cat([token, values.mean(axes)], dim=1) if pooling == "cls-mean" else token
