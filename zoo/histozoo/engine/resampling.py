"""Pillow's resize on tensors, to the same bytes, so that a GPU sees the pixels that a CPU would."""

from functools import lru_cache

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from histozoo.data.images import resize

_BITS = 22  # of the fraction, in Pillow's fixed-point weights


class Resampler:
    """Square images of one size to another: along the rows, back to bytes, and then down the columns."""

    def __init__(self, from_px: int, size_px: int, interpolation: str, device: str) -> None:
        # Pillow gives its weights away when it resizes an identity matrix of 32-bit integers.
        identity = PIL.Image.fromarray(np.eye(from_px, dtype=np.int32) << _BITS)
        resample = PIL.Image.Resampling[interpolation.upper()]
        weights = np.asarray(identity.resize((size_px, from_px), resample))
        sources = np.argsort(weights == 0, axis=0, kind="stable")[: (weights != 0).sum(axis=0).max()]
        self._sources = torch.tensor(sources, device=device)  # (taps, size_px)
        self._weights = torch.tensor(np.take_along_axis(weights, sources, axis=0), device=device)

    def __call__(self, images: Tensor) -> Tensor:
        """(batch, side, side, 3) uint8."""
        return self._along(self._along(images, 2), 1)

    def _along(self, images: Tensor, axis: int) -> Tensor:
        # With the axis first, a tap copies long runs of bytes.
        lines = images.transpose(0, axis).contiguous()
        shape = (self._sources.shape[1], *lines.shape[1:])
        total = torch.full(shape, 1 << (_BITS - 1), dtype=torch.int32, device=images.device)
        for sources, weights in zip(self._sources, self._weights, strict=True):
            total += lines[sources] * weights.view(-1, 1, 1, 1)
        return total.bitwise_right_shift_(_BITS).clamp_(0, 255).byte().transpose(0, axis).contiguous()


@lru_cache(16)
def find_resampler(from_px: int, size_px: int, interpolation: str, device: str) -> Resampler | None:
    """None if it would differ from the Pillow that is installed, which may have other arithmetic."""
    resampler = Resampler(from_px, size_px, interpolation, device)
    noise = np.random.default_rng(0).integers(256, size=(from_px, from_px, 3), dtype=np.uint8)
    found = resampler(torch.tensor(noise, device=device)[None])[0].cpu().numpy()
    return resampler if np.array_equal(found, resize(noise, size_px, interpolation)) else None
