"""Fixed synthetic images for checking a runtime, so that no choice depends on the user's data."""

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.data.images import resize

# Optical densities of haematoxylin and eosin: Ruifrok and Johnston, Anal Quant Cytol Histol 2001.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])


def probe_images(count: int = 8, size_px: int = 128, seed: int = 0) -> list[Image]:
    """Stain-coloured textures, from fine to coarse and from pale to dark."""
    rng = np.random.default_rng(seed)
    images = []
    for grain in np.geomspace(8, 64, count).astype(int):
        noise = resize(rng.integers(256, size=(grain, grain, 3), dtype=np.uint8), size_px, "bicubic") / 255
        amounts = noise[..., :2] ** (3, 1) * rng.uniform(0.5, 2.5, 2)
        amounts += rng.normal(0, 0.03, amounts.shape)
        images.append((255 * np.exp(-amounts.clip(0) @ _STAINS)).astype(np.uint8))
    return images


def straying(features: Array, reference: Array) -> float | None:
    """The error as a share of how much the reference varies between images; None if not finite."""
    spread = np.linalg.norm(reference - reference.mean(axis=0)) + 1e-3 * np.linalg.norm(reference) + 1e-30
    error = float(np.linalg.norm(features - reference) / spread)
    return error if np.isfinite(error) else None
