"""A suite in one TOML file: the plain fields of `Suite`, and the flags that say how to read its data."""

import os
import re
import tomllib
import types
import typing
from annotationlib import Format
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import histozoo
from histozoo.api.errors import InputError, describe, suggest
from histozoo.api.recipe import Recipe, parse, shorthand
from histozoo.api.records import Suite
from histozoo.data.files import as_path, digest
from histozoo.harness.arguments import MAX_DRAWS, check_whole, read_shares
from histozoo.harness.registry import Entry, Registry
from histozoo.harness.resolve import Use, find_one

_MAX_BYTES = 1_000_000
_PATHS = ("data", "pretrain_data")
_FLAGS: dict[str, Any] = dict.fromkeys((*_PATHS, "group_from"), str) | {
    "order": Sequence[str],
    "outlines": Sequence[str],
    "mask_classes": Mapping[str, str],
}
_CODE = ("read", "phantom", "pretrain_phantom", "phantom_options", "download", "protocols")
# They choose rows, and change none. So a recipe added to the file costs only itself.
_CHOOSING = ("summary", "recipes", "methods", "baselines", "options", "fractions", "train_groups", "draws")
_QUOTES = "Text with a backslash goes in 'single quotes'."
_WORDS = {str: "text", bool: "true or false", int: "a whole number", float: "a number", object: "a value"}


def open_suite(given: str | os.PathLike[str], registry: Registry) -> tuple[Use[Suite], dict[str, Any]]:
    """With the arguments of `run` that a file supplies."""
    if not is_suite_file(given):
        return find_one(registry, Suite, str(given)), {}
    path = Path(given).expanduser()
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"over the limit of {_MAX_BYTES // 10**6} MB for a suite.")
        tree = _keyed({"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig")))
        kinds = {name: kind for name, kind in _hints(Suite).items() if name not in _CODE}
        values = _table(tree, kinds | _FLAGS, "")
        for name in values.keys() & {"recipes", "methods", "baselines"}:
            values[name] = [
                each.mapped(partial(_from_folder, path.parent, registry)) for each in values[name]
            ]
        suite = Suite(**{name: value for name, value in values.items() if name in kinds})
        if not suite.name.strip():
            raise InputError("name is empty.")
        check_whole("draws", suite.draws, 1, MAX_DRAWS)
        read_shares(suite.fractions, ())
    except OSError as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text.") from None
    except tomllib.TOMLDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1][:100]
        hint = f" {_QUOTES}" if "\\" in line else ""
        raise InputError(f"{path}: {error}: {line!r}.{hint}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: {describe(error)}") from None
    flags = {name: value for name, value in values.items() if name in _FLAGS}
    for name in flags.keys() & _PATHS:
        flags[name] = str(path.parent / as_path(flags[name]))
    code = digest({name: values[name] for name in values.keys() - {*_CHOOSING, *_PATHS}})
    # Naming a backbone keeps the file's other parts, as it does for the built-in suites.
    methods = suite.methods or list(dict.fromkeys(replace(each, backbone="") for each in suite.recipes))
    suite = replace(suite, methods=[each for each in methods if not each.members])
    return Use(suite, {}, Entry(suite, "file", "", lambda: code)), flags


def is_suite_file(given: str | os.PathLike[str]) -> bool:
    return str(given).lower().endswith(".toml")


def _from_folder(folder: Path, registry: Registry, text: str) -> str:
    """A part of a recipe, with the paths in it counted from the file's folder, as its data is."""
    names = {each.record.name for each in registry.entries}

    def placed(key: str, value: str) -> str:
        may_be_folder = key in ("name", "weights", "init")
        path = folder / as_path(value)
        is_there = os.path.isfile(path) or (may_be_folder and os.path.isdir(path))
        return str(path) if is_there and value not in names and path != Path(value) else value

    before = [{"name": step.name, **step.options} for step in parse(text)]
    after = [{key: placed(key, value) for key, value in step.items()} for step in before]
    return text if after == before else shorthand(after)


def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, localns=vars(histozoo), format=Format.FORWARDREF)
    return {each.name: hints[each.name] for each in fields(kind)}


def _keyed(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_").lower(): value for key, value in tree.items()}


def _table(tree: Any, kinds: Mapping[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(tree, dict):
        raise InputError(f"{where.rstrip('.')} should be a table.")
    for key in (key for key in _keyed(tree) if key not in kinds):
        raise InputError(f"there is no key {where + key!r}. {suggest(key, kinds)}")
    return {key: _value(value, kinds[key], where + key) for key, value in _keyed(tree).items()}


def _value(value: Any, kind: Any, where: str) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        options = [each for each in inner if each is not type(None)]
        is_word = isinstance(value, str) and not value[:1].isdigit()  # "0.5" is a number in quotes
        return _value(value, options[-1 if is_word else 0], where)
    if kind is Recipe:
        return Recipe(value) if isinstance(value, str) else Recipe.from_tree(value)
    if kind in (histozoo.Tiling, histozoo.Published):
        return kind(**_table(value, _hints(kind), f"{where}."))
    if origin is Sequence:
        return [_value(each, inner[0], where) for each in (value if isinstance(value, list) else [value])]
    if origin is Mapping:
        if not isinstance(value, dict):
            raise InputError(f"{where} should be a table.")
        return {key: _value(each, inner[1], f"{where}.{key}") for key, each in value.items()}
    if origin is Literal:
        if (word := str(value).lower()) not in inner:
            raise InputError(f"there is no {where} {value!r}. {suggest(word, inner)}")
        return word
    if where in _FLAGS and re.search(r"[\b\t\n\f\r]", str(value)):  # as "scores\table.csv" has a tab
        raise InputError(f"{where} holds a control character. {_QUOTES}")
    if type(value) is int and kind in (str, float):  # as in order = [0, 1, 2]
        return kind(value)
    if kind is not object and type(value) is not kind:
        raise InputError(f"{where} should be {_WORDS[kind]}, not {value!r}.")
    return value
