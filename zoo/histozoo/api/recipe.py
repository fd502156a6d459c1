"""Recipes, and the `name:key=value,key=value+next` shorthand for their parts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from histozoo.api.errors import InputError, suggest

_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_KEY = r"[A-Za-z_][\w-]*"
# A name runs to the first `:key=`, so the colon of C:\models stays in it.
_NAME = re.compile(rf"\s*({_QUOTED}|(?:(?!:\s*{_KEY}\s*=)[^+])+)")
# A plus stays in a value where no step can follow it (1+) and in an exponent (1e+3).
_VALUE = rf"{_QUOTED}|(?:[^,+]|\+(?=,|\+|$)|(?<=\d[eE])\+(?=\d+(?:,|\+|$)))+"
_OPTION = re.compile(rf"\s*[:,]\s*({_KEY})\s*=\s*({_VALUE})")


@dataclass(frozen=True)
class Step:
    """One plugin's name, with its options still as text."""

    name: str
    options: Mapping[str, str]


def parse(text: str) -> list[Step]:
    steps: list[Step] = []
    rest = text.strip()
    while rest and (name := _NAME.match(rest)):
        options: dict[str, str] = {}
        rest = rest[name.end() :]
        while option := _OPTION.match(rest):
            if option[1] in options:
                raise InputError(f"{text!r} sets {option[1]!r} twice.")
            options[option[1]] = _unquote(option[2])
            rest = rest[option.end() :]
        steps.append(Step(_unquote(name[1]), options))
        if not re.match(r"\s*\+.", rest):
            break
        rest = rest.lstrip()[1:]
    if rest:
        raise InputError(f"Cannot read {rest!r} in {text!r}. Write name:key=value,key=value or a+b.")
    return steps


def _unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _quote(value: Any) -> str:
    text = "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if text and text == text.strip() and not re.search(r"""[,+='"]""", text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'


def shorthand(tree: Any) -> str:
    """A string as it is, a table as `name:key=value`, a list as a chain."""
    if isinstance(tree, list | tuple):
        return "+".join(map(shorthand, tree))
    if not isinstance(tree, Mapping):
        return tree if isinstance(tree, str) else _quote(tree)
    if "name" not in tree:
        raise InputError(f"The recipe step {dict(tree)} has no 'name'.")
    options = ",".join(f"{key}={_quote(value)}" for key, value in tree.items() if key != "name")
    return _quote(tree["name"]) + (options and f":{options}")


@dataclass(frozen=True)
class Recipe:
    """One way to get from pixels to predictions. An empty part is left out, or takes its default."""

    backbone: str = ""
    transform: str = ""
    strategy: str = ""
    head: str = ""
    corrector: str = ""
    aggregator: str = ""

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Recipe:
        """From parsed TOML or JSON, such as the `recipe` of a result.json."""
        parts = [part.name for part in fields(cls)]
        for key in tree.keys() - parts:
            raise InputError(f"A recipe has no part {key!r}. {suggest(key, parts)}")
        return cls(**{part: shorthand(value) for part, value in tree.items()})

    def __str__(self) -> str:
        return " / ".join(text for text in vars(self).values() if text)
