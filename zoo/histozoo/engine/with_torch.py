"""Frozen networks in PyTorch: on a GPU, or on a CPU where OpenVINO cannot run them."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from itertools import batched
from typing import Any

import numpy as np
import torch

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.engine import hardware
from histozoo.engine.resampling import find_resampler
from histozoo.engine.work import GPU_BATCH

log = logging.getLogger("histozoo")
_TYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
_RESIZING = ("cuda",)  # on a CPU, Pillow is quicker
_MOST_UPLOADED_PX = 1024
_TOO_LARGE = "The network does not fit in the GPU's free memory. Free some, or use --device cpu."


def choose_device(asked: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked == "auto":
        return next(name for name, there in present.items() if there)
    if not present[asked]:
        raise InputError(f"PyTorch finds no {asked} device here. Use --device cpu.")
    return asked


def gpu_name(device: str) -> str | None:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{hardware.cpu()['name']} GPU" if device == "mps" else None


def native_precisions(device: str) -> list[str]:
    """The 16-bit types that the device computes in, best first."""
    if device == "cuda":
        return ["fp16", "bf16"] if torch.cuda.is_bf16_supported(including_emulation=False) else ["fp16"]
    if device == "mps":
        return ["fp16"]
    return ["bf16"] if hardware.cpu_has_bf16() else []


def autocast(device: str, precision: str) -> torch.autocast:
    return torch.autocast(device, _TYPES[precision], enabled=precision != "fp32")


def exact_kernels() -> Any:
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


class TorchRunner:
    """Every batch is padded to one size, because kernels, and so the last bits of a feature, vary with it.

    The first batch therefore needs as much memory as any, and that is where the size backs off.
    """

    def __init__(self, encoder: Any, device: str, precision: str) -> None:
        self._encoder, self._device, self._precision = encoder, device, precision
        self.batch = _first_batch(device, encoder.preprocessing["size_px"])
        try:
            encoder.to(device, **({"memory_format": torch.channels_last} if device == "cuda" else {}))
        except torch.OutOfMemoryError:
            raise InputError(_TOO_LARGE) from None

    def __call__(self, images: Sequence[Image], pool: Executor) -> Array:
        while True:
            with suppress(torch.OutOfMemoryError):
                return self._run(images, pool)
            if self.batch == 1:
                raise InputError(_TOO_LARGE)
            self.batch //= 2
            log.warning("The GPU's memory ran out. Trying batches of %d.", self.batch)

    def _run(self, images: Sequence[Image], pool: Executor) -> Array:
        """Nothing waits for a GPU before the last line, so a batch is staged while the one before it runs."""
        features = []
        with torch.inference_mode(), autocast(self._device, self._precision), exact_kernels():
            for batch in batched(images, self.batch, strict=False):
                pixels = self._resized(batch, pool)
                padded = torch.cat([pixels, pixels[:1].expand(self.batch - len(pixels), -1, -1, -1)])
                features.append(self._encoder(padded)[: len(pixels)].float())
        return torch.cat(features).cpu().numpy()

    def _resized(self, images: Sequence[Image], pool: Executor) -> torch.Tensor:
        """Squares of one size are resized on the device and others by Pillow, to the same bytes."""
        own, sides = self._encoder.preprocessing, {side for image in images for side in image.shape[:2]}
        if sides == {own["size_px"]}:
            return self._upload(images)
        if self._device in _RESIZING and len(sides) == 1 and max(sides) <= _MOST_UPLOADED_PX:
            resampler = find_resampler(*sides, own["size_px"], own["interpolation"], self._device)
            if resampler:
                return resampler(self._upload(images))
        return self._upload(list(pool.map(self._encoder.resize, images)))

    def _upload(self, images: Sequence[Image]) -> torch.Tensor:
        # PyTorch reuses pinned memory only once its copy is done.
        pinned = self._device == "cuda"
        staged = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=pinned)
        np.stack(images, out=staged.numpy())
        return staged.to(self._device, non_blocking=pinned)


def _first_batch(device: str, size_px: int) -> int:
    if device != "cuda":
        return 4 if device == "cpu" else 32
    fitting = int(np.clip(GPU_BATCH * (224 / size_px) ** 2, 1, GPU_BATCH))
    return 1 << (fitting.bit_length() - 1)
