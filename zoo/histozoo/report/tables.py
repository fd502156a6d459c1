"""Tables as text, which every format shares."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from histozoo.api.recipe import parse, shorthand

_LONGEST_OPTIONS = 32


class Table(NamedTuple):
    header: list[str]
    cells: list[list[str]]
    numeric: list[bool]
    footnotes: list[str]


class Footnotes:
    """Long options leave their cell for a note under the table. Those that tell its rows apart stay."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._marks: dict[str, int] = {}
        self._shared: dict[str, dict[str, str]] = {}
        texts = list(texts)
        for step in (step for text in texts for step in parse(text)):
            shared = self._shared.get(step.name, step.options)
            self._shared[step.name] = {
                key: value for key, value in shared.items() if step.options.get(key) == value
            }
        self._short = {text: self._shorten(text) for text in texts}

    def shorten(self, text: str) -> str:
        return self._short.get(text, text)

    def _shorten(self, text: str) -> str:
        name, _, options = text.partition(":")
        if len(options) <= _LONGEST_OPTIONS or "=" not in options:
            return text
        step, *chained = parse(text)
        shared = self._shared[step.name]
        own = shorthand(
            {"name": step.name} | {key: value for key, value in step.options.items() if key not in shared}
        )
        name = "+".join(each.name for each in (step, *chained))
        if shared and not chained and len(own) <= len(name) + 1.5 * _LONGEST_OPTIONS:
            name, text = own, shorthand({"name": step.name} | shared)
        return f"{name} ({self._marks.setdefault(text, len(self._marks) + 1)})"

    @property
    def notes(self) -> list[str]:
        return [f"({mark}) {text}" for text, mark in self._marks.items()]


def show(value: float | None) -> str:
    return "" if value is None else f"{round(value, 12):.3f}"


def show_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def aligned(rows: list[list[str]], numeric: list[bool], between: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'>' if is_number else '<'}{width}" for is_number, width in zip(numeric, widths, strict=True)]
    return [between.join(map(format, row, specs, strict=True)) for row in rows]


def printable(text: str) -> str:
    """Control characters in a name could break the line, or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).rstrip()


def literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))
