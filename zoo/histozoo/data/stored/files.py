"""One HDF5 file: `features`, and beside them `coords` or `ids`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, describe, some

FORMAT = 1  # of the files that `embed` writes
_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class FeatureFile:
    path: str
    n_rows: int
    width: int
    is_vector: bool
    """Whether `features` has one axis, as a slide encoder's has. Its `coords` are then not its rows'."""
    beside: str
    """`coords`, `ids` or nothing."""
    encoder: str | None
    extent: float | None
    """A patch's side at level 0."""

    def coords(self) -> Array:
        """(rows, 2): x and y at level 0."""
        with _opened(self.path) as file:
            found = np.asarray(file["coords"], float)
        if found.shape != (self.n_rows, 2) or not np.isfinite(found).all():
            raise InputError(
                f"{self.path}: its coords, of shape {found.shape}, are not an x and a y for each of its "
                f"{self.n_rows:,} rows of features. Extract it again."
            )
        return np.rint(found).astype(np.int64)

    def ids(self) -> list[str]:
        with _opened(self.path) as file:
            found = [each.decode() if isinstance(each, bytes) else str(each) for each in file["ids"][:]]
        if len(found) != self.n_rows:
            raise InputError(f"{self.path}: it has {len(found):,} ids for {self.n_rows:,} rows of features.")
        return found

    def read(self, rows: Array | None = None, into: Array | None = None, at: Array | None = None) -> bytes:
        """Checks every number, and returns their digest. Given `rows`, which rise, it fills `into[at]`."""
        state, step = xxhash.xxh3_128(b"%d" % self.width), max(1, _BLOCK_BYTES // (4 * self.width))
        with _opened(self.path) as file, np.errstate(over="ignore"):
            features = file["features"]
            for start in range(0, self.n_rows, step):
                block = features[...] if self.is_vector else features[..., start : start + step, :]
                block = np.ascontiguousarray(block, np.float32).reshape(-1, self.width)
                if not (finite := np.isfinite(block).all(axis=1)).all():
                    row = start + finite.argmin()
                    raise InputError(f"{self.path}: row {row} holds NaN or infinity. Extract it again.")
                state.update(block.data)
                if rows is not None and into is not None and at is not None:
                    own = slice(*np.searchsorted(rows, [start, start + step]))
                    into[at[own]] = block[rows[own] - start]
        return state.digest()


def open_features(path: str) -> FeatureFile:
    with _opened(path) as file:
        if file.attrs.get("histozoo_format", FORMAT) > FORMAT:
            raise InputError(f"{path} is from a later histozoo. Upgrade to read it.")
        if (shape := getattr(features := file.get("features"), "shape", None)) is None:
            hint = " It lists patches: pass the folder of their features." * ("coords" in file)
            raise InputError(f"{path} has no dataset 'features'. It holds: {some(file) or 'nothing'}.{hint}")
        shape = shape[1:] if len(shape) == 3 and shape[0] == 1 else shape  # a batch of one slide
        if len(shape) not in (1, 2) or features.dtype.kind not in "fiu":
            raise InputError(
                f"{path}: its features are {features.dtype} of shape {shape}, "
                "and must be numbers of shape (patches, width) or (width,)."
            )
        is_vector = len(shape) == 1
        beside = "" if is_vector else next((name for name in ("coords", "ids") if name in file), "")
        extent = file["coords"].attrs.get("patch_size_level0") if beside == "coords" else None
        n_rows = (1 if is_vector else shape[0]) if all(shape) else 0
        encoder = _encoder(file)
        return FeatureFile(path, n_rows, shape[-1], is_vector, beside, encoder, float(extent or 0) or None)


def _encoder(file: Any) -> str | None:
    """Without the folders of a local model, which would be published with a board."""
    names = [file["features"].attrs.get("encoder"), file.attrs.get("backbone"), file.attrs.get("transform")]
    texts = (name.decode() if isinstance(name, bytes) else name for name in names)
    known = " after ".join(text for text in texts if isinstance(text, str) and text not in ("", "None"))
    return re.sub(r"[^\s=,+]*[/\\](?=[^\s,+])", "", known) or None


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is no HDF5 file of features ({describe(error)}).") from None
