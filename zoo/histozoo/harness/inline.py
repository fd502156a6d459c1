"""Records, torch modules, functions and estimators that are passed from Python in place of a name."""

import copy
import inspect
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

from histozoo.api.errors import InputError
from histozoo.api.recipe import shorthand
from histozoo.api.records import Backbone, Head, Record, Transform

_IMAGENET: dict[str, Any] = {
    "input_size": (224,),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def name_parts(parts: Mapping[str, Any]) -> tuple[dict[str, list[str]], list[Record]]:
    """Each part's values as names, and the records of those that were objects."""
    records: list[Record] = []

    def name(value: Any, kind: str) -> str:
        if isinstance(value, str | os.PathLike | None):
            return "none" if value is None else str(value)
        record = as_record(value, kind)
        if record.kind != kind:
            raise InputError(f"{record.name} is a {record.kind}, and was given as a {kind}.")
        if not isinstance(value, Record):  # their names are only their types'
            earlier = sum(each.name.partition("-")[0] == record.name for each in records)
            record = replace(record, name=f"{record.name}-{earlier + 1}") if earlier else record
        records.append(record)
        return shorthand({"name": record.name})

    return {kind: [name(each, kind) for each in several(own)] for kind, own in parts.items()}, records


def several(given: Any) -> list[Any]:
    """Text, a torch Sequential and a forest can be iterated over too."""
    if given is None or (isinstance(given, str) and not given):
        return []
    is_one = isinstance(given, str | Mapping) or callable(given) or hasattr(given, "fit")
    return list(given) if isinstance(given, Iterable) and not is_one else [given]


def as_records(value: Any) -> list[Record]:
    """Where no flag says what it is. A bare function can be of two kinds."""
    return [
        as_record(value, kind)
        for kind in (("backbone", "transform") if inspect.isroutine(value) else (None,))
    ]


def as_record(value: Any, kind: str | None = None) -> Record:
    if isinstance(value, Record):
        return value
    if hasattr(value, "named_parameters") and not isinstance(value, type):
        return _of_module(value)
    if hasattr(value, "fit") and not isinstance(value, type) and kind in ("head", None):
        return Head(type(value).__name__, lambda: copy.deepcopy(value))
    if callable(value) and not isinstance(value, type) and kind in ("backbone", "transform"):
        name = getattr(value, "__name__", type(value).__name__).strip("<>")
        return Backbone(name, function=value) if kind == "backbone" else Transform(name, value)
    wanted = f"histozoo.{kind.capitalize()}" if kind else "record"
    raise InputError(f"{value!r:.60} is no {kind or 'plugin'}. Give a name, or a {wanted}.")


def isolated(record: Record) -> Record:
    """A factory may hand out the user's own module. Training must reach neither that, nor the next fold."""
    if not (isinstance(record, Backbone) and (factory := record.network)):
        return record

    @wraps(factory)
    def network(**options: Any) -> Any:
        made = copy.deepcopy(factory(**options))
        return made.cpu() if hasattr(made, "cpu") else made

    return replace(record, network=network)


def _of_module(module: Any) -> Backbone:
    name = type(module).__name__
    if hasattr(module, "save_pretrained"):
        raise InputError(f"Give the transformers model {name} by its hub id, or by its saved folder.")
    module, stated = copy.deepcopy(module).eval(), getattr(module, "pretrained_cfg", None) or {}
    if hasattr(module, "reset_classifier"):  # timm's
        module.reset_classifier(0)
    if not stated.keys() >= _IMAGENET.keys():
        logging.getLogger("histozoo").warning(
            "%s gets 224 px images with ImageNet's mean and std. For others, pass histozoo.Backbone(NAME, "
            "network=lambda: module, size_px=..., mean=..., std=...).",
            name,
        )
    own = _IMAGENET | stated
    return Backbone(
        name,
        network=lambda: module,
        size_px=own["input_size"][-1],
        mean=tuple(own["mean"]),
        std=tuple(own["std"]),
        interpolation=own.get("interpolation"),
    )
