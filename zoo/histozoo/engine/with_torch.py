"""Frozen networks in PyTorch: on a GPU, or on a CPU where OpenVINO cannot run them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import islice
from typing import Any

import numpy as np
import torch

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.engine import hardware

TYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(asked: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked == "auto":
        return next(name for name, there in present.items() if there)
    if not present[asked]:
        raise InputError(f"PyTorch finds no {asked} device here. Use --device cpu.")
    return asked


def gpu_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else f"{hardware.cpu()['name']} GPU"


def native_precisions(device: str) -> list[str]:
    """The 16-bit types that the device computes in, best first."""
    if device == "cuda":
        return ["fp16", "bf16"] if torch.cuda.is_bf16_supported(including_emulation=False) else ["fp16"]
    if device == "mps":
        return ["fp16"]
    return ["bf16"] if hardware.cpu_has_bf16() else []


class TorchRunner:
    def __init__(self, encoder: Any, device: str, precision: str) -> None:
        self._encoder, self._device, self._type = encoder.to(device), device, TYPES[precision]
        self._batch = 4 if device == "cpu" else 32

    def __call__(self, images: Sequence[Image], pool: Executor) -> Array:
        resized, features = pool.map(self._encoder.resize, images), []
        with (
            torch.inference_mode(),
            torch.autocast(self._device, self._type, enabled=self._type is not None),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            while batch := list(islice(resized, self._batch)):
                # Padded, because kernels, and so the last bits of a feature, vary with the batch size.
                pixels = torch.from_numpy(np.stack(batch + batch[:1] * (self._batch - len(batch))))
                features.append(self._encoder(pixels.to(self._device))[: len(batch)].float())
        return torch.cat(features).cpu().numpy()
