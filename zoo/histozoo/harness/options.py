"""A plugin's options, read from its callable's signature, and their values from text."""

import inspect
import json
import sys
import types
import typing
from annotationlib import ForwardRef
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from histozoo.api.contracts import parameters_of
from histozoo.api.errors import InputError, suggest
from histozoo.api.records import NETWORK_SETTINGS, TRUST, Backbone, Preset, Record, Suite, Transform

REQUIRED = inspect.Parameter.empty
DRAWS = 3  # views that a random transform adds to the image itself
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", Path: "a file that exists"}


@dataclass(frozen=True)
class Option:
    type: Any
    default: Any


def is_random(transform: Transform) -> bool:
    return "rng" in parameters_of(transform.function)


def options_of(record: Record) -> dict[str, Option]:
    if isinstance(record, Backbone) and record.stored:
        return {}
    if isinstance(record, Backbone) and not record.function:
        fields = _backbone_fields()
        settings = {name: Option(fields[name].type, getattr(record, name)) for name in NETWORK_SETTINGS}
        own = _parameters(record.network) if record.network else {TRUST: Option(bool, False)}
        return {name: option for name, option in (own | settings).items() if name != "pretrained"}
    if isinstance(record, Transform):
        filled = ["rng", *["own"] * bool(record.estimate)]
        own = {
            name: each for name, each in _parameters(record.function, skip=1).items() if name not in filled
        }
        return own | ({"draws": Option(int, DRAWS)} if is_random(record) else {})
    if isinstance(record, Backbone):
        return _parameters(typing.cast(Callable[..., Any], record.function), skip=1)
    if isinstance(record, Preset):
        return {}
    if isinstance(record, Suite):
        return _parameters(record.read, skip=1) if record.read else {}
    return _parameters(vars(record)["make"])


def bind(record: Record, texts: Mapping[str, str]) -> dict[str, Any]:
    """The given options as typed values."""
    options, values = options_of(record), {}
    for key, text in texts.items():
        name = key.replace("-", "_")
        if name not in options:
            raise InputError(
                f"The {record.kind} {record.name} has no option {key!r}. {suggest(name, options)}"
            )
        try:
            values[name] = _convert(text, options[name].type)
        except ValueError as error:
            raise InputError(f"{record.name}:{key}={text} should be {error}") from None
    for name in (
        name for name, option in options.items() if option.default is REQUIRED and name not in values
    ):
        raise InputError(f"The {record.kind} {record.name} needs an option: {record.name}:{name}=VALUE.")
    return values


@cache
def _backbone_fields() -> dict[str, Option]:
    return _parameters(Backbone)


def _parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, Option]:
    module = sys.modules.get((function.func if isinstance(function, partial) else function).__module__)
    options = {}
    for parameter in list(parameters_of(function).values())[skip:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind, default = parameter.annotation, parameter.default
        if isinstance(kind, str):
            # One at a time: the other annotations may name what only type checkers import.
            with suppress(NameError):
                kind = ForwardRef(kind).evaluate(globals=vars(module) if module else {})
        options[parameter.name] = Option(kind, default)
    return options


def _convert(text: str, kind: Any) -> Any:
    """Raises ValueError with what was expected."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if type(None) in arguments and text.lower() == "none":
            return None
        errors = []
        for argument in sorted(set(arguments) - {type(None)}, key=lambda each: (each is str, each is float)):
            try:
                return _convert(text, argument)
            except ValueError as error:
                errors.append(str(error))
        raise ValueError(" Or ".join(errors))
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}.")
        return choices[text]
    if origin in (tuple, list, Sequence):
        return tuple(_convert(part, arguments[0]) for part in text.split("/"))
    if kind in _WORDS:
        with suppress(KeyError, ValueError):
            value: Any = _TRUTH[text.lower()] if kind is bool else kind(text)
            if kind is not Path or (value := value.expanduser()).exists():
                return value
        raise ValueError(f"{_WORDS[kind]}.")
    if kind is not str:  # no annotation that we know: numbers, truth values and none are what they look like
        with suppress(ValueError):
            return json.loads({"none": "null"}.get(text.lower(), text.lower()))
    return text
