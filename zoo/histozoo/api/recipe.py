"""Recipes, and the `name:key=value,key=value+next` shorthand for their parts."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from histozoo.api.errors import InputError, suggest

PARTS = ("backbone", "transform", "strategy", "head", "corrector", "aggregator")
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
    members: Sequence[Recipe] = ()
    """For a strategy that combines rows, such as a vote: their recipes, the weightiest first."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", tuple(self.members))

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Recipe:
        """From parsed TOML or JSON, such as the `recipe` of a result.json."""
        if not isinstance(tree, Mapping) or not isinstance(members := tree.get("members", []), list | tuple):
            raise InputError(f"A recipe is a table of its parts, and `members` a list of such, not {tree!r}.")
        for key in tree.keys() - {*PARTS, "members"}:
            raise InputError(f"A recipe has no part {key!r}. {suggest(key, [*PARTS, 'members'])}")
        own = [each if isinstance(each, Recipe) else cls.from_tree(each) for each in members]
        return cls(**{part: shorthand(tree[part]) for part in PARTS if part in tree}, members=own)

    @property
    def parts(self) -> dict[str, str]:
        return {part: getattr(self, part) for part in PARTS}

    @property
    def tree(self) -> dict[str, Any]:
        return self.parts | ({"members": [each.tree for each in self.members]} if self.members else {})

    @property
    def plain(self) -> Recipe:
        """As far as the patch predictions, before any correction."""
        return replace(self, corrector="", aggregator="")

    def mapped(self, change: Callable[[str], str]) -> Recipe:
        """With each part changed, those of its members too."""
        members = [each.mapped(change) for each in self.members]
        return Recipe(**{part: change(text) for part, text in self.parts.items()}, members=members)

    def __str__(self) -> str:
        return " / ".join(filter(None, self.parts.values()))
