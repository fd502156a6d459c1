"""Finding pictures that are one another flipped, turned, resized or re-compressed.

Thumbnails of 8 px name the candidates, in time that grows with their number. Detail at 32 px decides.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image

from histozoo.api.contracts import Array, Image
from histozoo.data.folds import connected
from histozoo.data.images import pixel_digest

COPIES_VERSION = 1  # raise it when thumbnails or the copies found would differ: both are cached
THUMBNAIL_PX, _DETAIL_PX = 8, 32
_LEAST_CONTRAST = 1.0  # grey levels. Below it lies bare glass
# Correlations. In detail, unrelated tiles of Kather 2016 and PatchCamelyon stay below 0.4.
_LEAST_COARSE, _LEAST_FINE = 0.9, 0.6
_SORTS, _NEIGHBOURS, _BITS = 16, 3, 48
_CHUNK = 512


class Copies(NamedTuple):
    """For each sample, a number that it shares with its copies. Each kind takes in the one before."""

    exact: Array
    turned: Array
    """The same pixels, flipped or turned."""
    near: Array

    def relation(self, first: int, second: int) -> str:
        if self.exact[first] == self.exact[second]:
            return "exact copy"
        return "flipped or turned copy" if self.turned[first] == self.turned[second] else "near copy"


def thumbnail(image: Image, side_px: int = THUMBNAIL_PX) -> Array:
    grey = PIL.Image.fromarray(image).convert("L")
    return np.asarray(grey.resize((side_px, side_px), PIL.Image.Resampling.BILINEAR))


def describe(image: Image) -> tuple[Array, bytes]:
    """Its detail, of length 1, and a digest that no flip or turn changes."""
    edges = _edges(thumbnail(image, _DETAIL_PX)[None])[0]
    # Unrelated tiles can share a scan's border or a speck of dust, so neither may outweigh the texture.
    edges -= edges.mean(axis=0)
    edges -= edges.mean(axis=1, keepdims=True)
    detail = np.tanh(edges / 2)
    pixels = np.ascontiguousarray(image).view("V3")[..., 0]  # moved whole, several times faster
    turned = (np.ascontiguousarray(each)[..., None].view(np.uint8) for each in _turns(pixels))
    return (detail / (np.linalg.norm(detail) + 1e-6)).astype(np.float16), min(map(pixel_digest, turned))


def find_copies(
    exact: Array, thumbnails: Array, describe_rows: Callable[[Array], Sequence[tuple[Array, bytes]]]
) -> Copies:
    """`exact` numbers the equal pictures. Where there are no other copies, all three kinds are it."""
    rows = np.sort(np.unique(exact, return_index=True)[1])
    suspects, places = np.unique(rows[_candidates(thumbnails[rows])], return_inverse=True)
    if not len(suspects):
        return Copies(exact, exact, exact)
    details, digests = zip(*describe_rows(suspects), strict=True)
    pairs, numbers = places.reshape(-1, 2), exact[suspects]
    _, first, which = np.unique(np.array(digests, "V16"), return_index=True, return_inverse=True)
    turned = np.column_stack([numbers, numbers[first[which]]])
    pairs = np.unique(np.sort(first[which][pairs]), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    near = numbers[pairs[_likeness(np.stack(details), pairs) >= _LEAST_FINE]]
    return Copies(exact, _merged(exact, turned), _merged(exact, np.concatenate([turned, near])))


def _candidates(thumbnails: Array) -> Array:
    """(pairs, 2). Sorted by the signs of random projections, like thumbnails come to lie side by side."""
    edges = _edges(thumbnails).reshape(len(thumbnails), -1)
    rows = np.flatnonzero((contrast := edges.std(axis=1)) >= _LEAST_CONTRAST)
    vectors = edges[rows] / (contrast[rows, None] * THUMBNAIL_PX)
    turns = np.reshape(_turns(np.arange(THUMBNAIL_PX**2).reshape(THUMBNAIL_PX, -1)), (8, -1))
    rng, found = np.random.default_rng(0), []
    for _ in range(_SORTS):
        planes = rng.standard_normal((THUMBNAIL_PX**2, _BITS + 1), np.float32)
        # Each takes the turn that best fits one random picture, so copies take the same way up.
        best = (vectors @ planes[np.argsort(turns), -1].T).argmax(axis=1)
        upright = np.empty_like(vectors)
        for at, turn in enumerate(turns):
            upright[best == at] = vectors[best == at].take(turn, axis=1)
        order = np.lexsort(np.packbits(upright @ planes[:, :-1] > 0, axis=1).T)
        upright, order = upright[order], rows[order]
        for step in range(1, _NEIGHBOURS + 1):
            alike = np.einsum("ij,ij->i", upright[:-step], upright[step:]) >= _LEAST_COARSE
            found.append(np.sort([order[:-step][alike], order[step:][alike]], axis=0))
    first, second = np.concatenate(found, axis=1)
    return np.column_stack(np.divmod(np.unique(first * len(edges) + second), len(edges)))


def _likeness(details: Array, pairs: Array) -> Array:
    """Of each pair, in the turn that suits it best."""
    likeness = np.empty(len(pairs))
    for start in range(0, len(pairs), _CHUNK):
        first, second = details[pairs[start : start + _CHUNK].T].astype(np.float32)
        sums = [np.einsum("nij,nij->n", first, turned) for turned in _turns(second)]
        likeness[start : start + _CHUNK] = np.max(sums, axis=0)
    return likeness


def _merged(numbers: Array, pairs: Array) -> Array:
    first, second = pairs.T
    return numbers if (first == second).all() else connected(first, second, numbers.max() + 1)[numbers]


def _edges(greys: Array) -> Array:
    """Each pixel less the mean of its four neighbours. The shading that many tiles share drops out."""
    wide = np.pad(greys, ((0, 0), (1, 1), (1, 1)), "edge").astype(np.float32)
    return greys - (wide[:, :-2, 1:-1] + wide[:, 2:, 1:-1] + wide[:, 1:-1, :-2] + wide[:, 1:-1, 2:]) / 4


def _turns(pictures: Array) -> list[Array]:
    """All eight, of the last two axes."""
    both = pictures, pictures.swapaxes(-1, -2)
    return [each[..., ::down, ::across] for each in both for down in (1, -1) for across in (1, -1)]
