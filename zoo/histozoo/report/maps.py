"""Colour maps of fields, and maps of hits and misses, from the grids of letters in a result."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import cycle
from string import ascii_letters
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageColor

LAYERS = ("label", "uncorrected", "predicted")
LETTERS, NO_LABEL, NO_BLOCK = ascii_letters, "?", "."
_MARKS = {"+": "#a6dba0", "-": "#d7191c", NO_LABEL: "#bbbbbb", NO_BLOCK: "#ffffff"}
# Paul Tol's muted scheme, which colour-blind readers can tell apart.
_USUAL = ("#332288", "#88ccee", "#ddcc77", "#cc6677", "#44aa99", "#882255", "#999933", "#aa4499", "#117733")
_SIDE_PX = 200


def palette(classes: Sequence[str], own: Mapping[str, str]) -> dict[str, str]:
    known, usual = {name.casefold(): colour for name, colour in own.items()}, cycle(_USUAL)
    return {name: _hex(known.get(name.casefold()) or next(usual)) for name in classes}


def legend(maps: Mapping[str, Any]) -> dict[str, str]:
    """The colours are read again: a result may be anyone's, and they go into a page's styles."""
    return {name: _hex(colour) for name, colour in maps["colours"].items()}


def panels(maps: Mapping[str, Any], field: Mapping[str, str]) -> dict[str, PIL.Image.Image]:
    """By title, a pixel a block."""
    colours = dict(zip(LETTERS, maps["colours"].values(), strict=False)) | _MARKS
    rgb = np.zeros((256, 3), np.uint8)
    rgb[list(map(ord, colours))] = [ImageColor.getrgb(colour)[:3] for colour in colours.values()]
    grids = {
        name: np.array([list(line.encode()) for line in field[name].split()], np.uint8)
        for name in LAYERS
        if name in field
    }
    truth = grids.pop("label")
    is_scored, found = ~np.isin(truth, [ord(NO_LABEL), ord(NO_BLOCK)]), {"truth": truth}
    for title, grid in zip(
        ("before", "after") if len(grids) > 1 else ("predicted",), grids.values(), strict=True
    ):
        hits = np.where(is_scored, np.where(grid == truth, ord("+"), ord("-")), truth)
        found |= {title: grid, f"{title}: {(hits == ord('-')).sum()} missed": hits}
    return {title: PIL.Image.fromarray(rgb[grid]) for title, grid in found.items()}


def embedded(image: PIL.Image.Image) -> str:
    """As an address that holds the picture itself."""
    zoom = max(1, _SIDE_PX // max(image.size))
    small = image.convert("P", palette=PIL.Image.Palette.ADAPTIVE, colors=len(image.getcolors() or ()))
    small.resize((image.width * zoom, image.height * zoom)).save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + b64encode(file.getvalue()).decode()


def _hex(colour: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(colour))
