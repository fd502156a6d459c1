"""Checks on what `run` and `embed` are given, by the command line or from Python."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from histozoo.api.errors import InputError, check_choice, describe
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision
from histozoo.harness.inline import several

Names = str | Sequence[str]
Parts = Any
"""A name, a record or an object that stands for one; or a list of those."""
Numbers = str | float | Sequence[float]
MAX_DRAWS = 1000
CUTTING = ("mpp", "patch_px", "stride_px", "slide_mpp", "tissue")


def texts(names: Any) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)] if names else []
    return ["none" if name is None else str(name) for name in names]


def paths(given: Any) -> list[str]:
    own = [given] if np.ndim(given) > 1 else several(given)
    for each in (each for each in own if not isinstance(each, str | os.PathLike)):
        raise InputError(f"Give the path of a file or folder, not a {type(each).__name__}.")
    return list(map(os.fspath, own))


def one_path(given: Any) -> Path:
    return Path(*paths([given])).expanduser()


def cutting(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a tiling that the user set."""
    return {name: given[name] for name in CUTTING if given[name] is not None}


def listed(names: Names) -> list[str]:
    """A list, or a text with commas."""
    return [name.strip() for name in names.split(",")] if names and isinstance(names, str) else texts(names)


def pairs(given: Names | Mapping[Any, str]) -> str:
    """As the command line takes them: a=b,c=d."""
    return ",".join(
        [f"{key}={name}" for key, name in given.items()] if isinstance(given, Mapping) else listed(given)
    )


def read_recipe(given: Recipe | Mapping[str, Any] | str | os.PathLike[str]) -> Recipe:
    """Text is JSON, or the path of a TOML or JSON file."""
    if not isinstance(given, str | os.PathLike):
        return given if isinstance(given, Recipe) else Recipe.from_tree(given)
    name = str(given)
    try:
        text = name if name.lstrip().startswith("{") else Path(name).expanduser().read_text("utf-8-sig")
        tree = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        return Recipe.from_tree(tree.get("recipe", tree))  # a result.json serves too
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the recipe {name}: {describe(error)}") from None


def check_hardware(precision: str, device: str) -> None:
    check_choice("precision", precision, get_args(Precision))
    check_choice("device", device, get_args(Device))


def check_whole(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}.")


def output_folder(given: Any) -> Path:
    """Checked before the work, not after it."""
    out = one_path(given)
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write results to {out}: {nearest} is not a writable folder.")
    return out


def read_shares(fractions: Numbers, train_groups: Numbers) -> tuple[list[float], list[int]]:
    shares, counts = _numbers("--fractions", fractions), _numbers("--train-groups", train_groups)
    if shares and counts:
        raise InputError("Give --fractions or --train-groups, not both.")
    if not all(0 < share <= 1 for share in shares):
        raise InputError(
            "--fractions must lie above 0 and up to 1, as in 0.02,0.2,1. For counts, use --train-groups."
        )
    if not all(count >= 1 and count.is_integer() for count in counts):
        raise InputError("--train-groups takes whole numbers, as in 3,6,12. For shares, use --fractions.")
    return shares, list(map(int, counts))


def _numbers(flag: str, given: Numbers) -> list[float]:
    words = listed(given) if isinstance(given, str) else list(map(str, np.atleast_1d(given)))
    try:
        return [float(word[:-1]) / 100 if word.endswith("%") else float(word) for word in words]
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them, not {given!r}.") from None
