"""Fitted objects as JSON, with their arrays in safetensors and other libraries' estimators in skops.

Nothing is pickled. Loading makes objects of the trusted packages alone, which the caller names.
"""

import math
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.data.files import file_digest, write_bytes
from histozoo.harness.heads import HeadChain

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_DERIVED = (dict, list, tuple, set, str, int, float, np.ndarray, Enum)  # their content is not in vars()


@dataclass
class Shelf:
    """The files beside a model's JSON. A tree refers to them in tables whose `$` says what they hold."""

    folder: Path
    arrays: dict[str, Array] = field(default_factory=dict)

    def pack(self, value: Any, packages: Collection[str] = ()) -> Any:
        def inner(part: Any) -> Any:
            return self.pack(part, packages)

        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return list(map(inner, value))
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: inner(each) for key, each in value.items()}
        if kind is dict:
            return {"$": "dict", "items": [[inner(key), inner(each)] for key, each in value.items()]}
        if kind in _SEQUENCES.values():
            return {"$": kind.__name__, "items": list(map(inner, value))}
        if kind is slice:
            return {"$": "slice", "items": inner([value.start, value.stop, value.step])}
        if kind in (float, np.ndarray) or isinstance(value, np.generic):
            return self._pack_array(np.asarray(value), packages) | {"scalar": kind is not np.ndarray}
        if isinstance(value, Path):
            return {"$": "file", "name": self.carry(value)}
        if kind is HeadChain:
            return {"$": "head", "state": inner(vars(value))}
        if _package(kind) in packages and not isinstance(value, _DERIVED):
            name = f"{kind.__module__}:{kind.__qualname__}"
            return {"$": "object", "class": name, "state": inner(value.__getstate__())}
        if _package(kind) == "torch" or hasattr(value, "named_parameters"):
            raise TypeError(f"it holds a torch {kind.__name__}")
        import skops.io

        name = f"estimators/{len(list(self.folder.glob('estimators/*')))}.skops"
        write_bytes(self.folder / name, skops.io.dumps(value))
        return {"$": "skops", "name": name}

    def _pack_array(self, array: Array, packages: Collection[str]) -> dict[str, Any]:
        if array.dtype.kind not in "biuf":
            items = self.pack(array.ravel().tolist(), packages)
            return {"$": "texts", "items": items, "type": array.dtype.str, "shape": list(array.shape)}
        self.arrays[name := str(len(self.arrays))] = np.asarray(array, order="C")
        return {"$": "array", "name": name}

    def carry(self, path: Path) -> str:
        """A copy of a file or folder."""
        (copy := self.folder / (name := f"files/{file_digest(path)[:8]}/{path.name}")).parent.mkdir(
            parents=True, exist_ok=True
        )
        if not copy.exists():
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
        return name

    def unpack(self, tree: Any, packages: Collection[str] = (), libraries: Collection[str] = ()) -> Any:
        """`packages` may have any class, and `libraries` those that skops stores."""

        def inner(part: Any) -> Any:
            return self.unpack(part, packages, libraries)

        if isinstance(tree, list):
            return list(map(inner, tree))
        if not isinstance(tree, dict):
            return tree
        match tree.get("$"):
            case None:
                return {key: inner(each) for key, each in tree.items()}
            case "dict":
                return dict(inner(tree["items"]))
            case "slice":
                return slice(*inner(tree["items"]))
            case "array":
                return self.arrays[tree["name"]][() if tree["scalar"] else ...]
            case "texts":
                array = np.fromiter(inner(tree["items"]), object).astype(tree["type"]).reshape(tree["shape"])
                return array[() if tree["scalar"] else ...]
            case "file":
                return self.inside(tree["name"])
            case "head":
                return _revived(HeadChain, inner(tree["state"]))
            case "object":
                _check_trusted([tree["class"]], packages)
                return _revived(resolve_name(tree["class"]), inner(tree["state"]))
            case "skops":
                import skops.io

                others = skops.io.get_untrusted_types(file=(file := self.inside(tree["name"])))
                _check_trusted(others, {"sklearn", *packages, *libraries})
                return skops.io.load(file, others)
            case name:
                return _SEQUENCES[name](inner(tree["items"]))

    def inside(self, name: str) -> Path:
        if ".." in Path(name).parts or Path(name).anchor:
            raise ValueError(f"{name} lies outside its folder")
        if not (path := self.folder / name).exists():
            raise ValueError(f"{name} is missing")
        return path


class Untrusted(InputError):
    pass


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _check_trusted(names: Collection[str], packages: Collection[str]) -> None:
    """A trusted module also has names for whatever it imports, so where a thing was defined counts too."""

    def is_trusted(name: str) -> bool:
        if name == "collections.OrderedDict":
            return True
        return (
            name.replace(":", ".").partition(".")[0] in packages and _package(resolve_name(name)) in packages
        )

    if others := [name for name in names if not is_trusted(name)]:
        raise Untrusted(f"it holds {some(others, 3)}, which is of no plugin of its recipe")


def _revived(kind: Any, state: Any) -> Any:
    made = object.__new__(kind)
    if hasattr(made, "__setstate__"):
        made.__setstate__(state)
    else:
        vars(made).update(state or {})
    return made
