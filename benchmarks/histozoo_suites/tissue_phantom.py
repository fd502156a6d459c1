"""Synthetic H&E-like patches. Classes differ in their nuclei; patients in stain, cell size and focus."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE_PX = 96
# Optical densities of haematoxylin and eosin: Ruifrok and Johnston, Anal Quant Cytol Histol 2001.
H_AND_E = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
# Nuclei in a patch, their radius in px, how elongated they are, and whether they ring a lumen.
TISSUES = {
    "gland": (34, 3.3, 1.4, True),
    "lymphoid": (62, 2.6, 1.1, False),
    "stroma": (26, 2.6, 2.3, False),
    "tumour": (32, 4.0, 1.4, False),
}


def draw_cohort(folder: Path, n_patients: int = 10, per_class: int = 8) -> Path:
    """Writes the patches and their table, the same each time, and returns the table's path."""
    rng = np.random.default_rng(0)
    lines = ["path,label,group"]
    for number in range(n_patients):
        patient = f"patient-{number:02d}"
        stains = H_AND_E * rng.uniform(0.6, 1.4, (2, 1)) + rng.normal(0, 0.04, (2, 3))
        zoom, blur_px = rng.uniform(0.85, 1.15), rng.uniform(0.4, 1.0)
        for tissue in TISSUES:
            (folder / tissue).mkdir(parents=True, exist_ok=True)
            for index in range(per_class):
                density = _stain_amounts(rng, tissue, zoom, blur_px) @ stains
                pixels = 245 * np.exp(-density) + rng.normal(0, 3, density.shape)
                name = f"{tissue}/{patient}_{index}.png"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, compress_level=1)
                lines.append(f"{name},{tissue},{patient}")
    table = folder / "synthetic.csv"
    table.write_text("\n".join(lines) + "\n")
    return table


def _stain_amounts(rng: np.random.Generator, tissue: str, zoom: float, blur_px: float) -> np.ndarray:
    """(size, size, 2). Up to half of a patch's nuclei belong to another tissue."""
    grain = rng.integers(60, 150, (12, 12), dtype=np.uint8)
    eosin = Image.fromarray(grain).resize((SIZE_PX, SIZE_PX), Image.Resampling.BICUBIC)
    haematoxylin = Image.new("L", eosin.size, 15)
    pen, turn = ImageDraw.Draw(haematoxylin), np.linspace(0, 2 * np.pi, 14)
    stray, heading = rng.uniform(0, 0.5), rng.uniform(0, np.pi)
    for kind, share in ((tissue, 1 - stray), (str(rng.choice(list(TISSUES))), stray)):
        count, radius_px, stretch, ringed = TISSUES[kind]
        centres = rng.uniform(0, SIZE_PX, (int(count * share * rng.uniform(0.7, 1.3)), 2))
        if ringed and share > 0.35:
            middle, lumen_px = rng.uniform(5, SIZE_PX - 5, 2), rng.uniform(5, 16)
            ImageDraw.Draw(eosin).ellipse([*(middle - lumen_px), *(middle + lumen_px)], fill=20)
            around = np.linspace(0, 2 * np.pi, len(centres) // 2, endpoint=False)
            centres[: len(around)] = middle + (lumen_px + 8) * np.c_[np.cos(around), np.sin(around)]
        for x, y in centres:
            size = radius_px * zoom * rng.uniform(0.75, 1.25)
            outline = size * (stretch**0.5 * np.cos(turn) + 1j * stretch**-0.5 * np.sin(turn))
            outline = complex(x, y) + outline * np.exp(1j * (heading + rng.normal(0, 1.2 / stretch)))
            pen.polygon([(point.real, point.imag) for point in outline], fill=int(rng.uniform(130, 250)))
    layers = [layer.filter(ImageFilter.GaussianBlur(blur_px)) for layer in (haematoxylin, eosin)]
    return np.dstack(list(map(np.asarray, layers))) / 255 * (1.8, 1.2)
