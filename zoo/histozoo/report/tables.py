"""Tables as text, which every format shares."""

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
        for step in (step for text in texts for step in parse(text)):
            shared = self._shared.get(step.name, step.options)
            self._shared[step.name] = {
                key: value for key, value in shared.items() if step.options.get(key) == value
            }

    def shorten(self, text: str) -> str:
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
