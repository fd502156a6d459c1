"""Results without the folders and file names of the machines that made them, for publishing."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from histozoo.api.recipe import parse
from histozoo.report.results import Result

# A hub id and a list such as a/b have slashes too, but neither a root nor a file's suffix.
_IS_PATH = re.compile(r"([/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]).*|.*[/\\].*\.[a-z]\w*", re.IGNORECASE)
_DATA_FLAGS = ("--data", "--pretrain-data", "--plugin")
_EXAMPLES = re.compile(r", such as .*\)|(?<=^Groups come from the paths):.*(?=\.$)")


def without_paths(results: Mapping[str, Result]) -> dict[str, Result]:
    """Each path becomes its last name. Where two models would then be alike, they are numbered."""
    alike: dict[str, list[str]] = {}
    for path in sorted({path for result in results.values() for path in _paths(result)}):
        alike.setdefault(_last(path), []).append(path)
    names = {
        path: f"{name}#{at}" if own[1:] else name
        for name, own in alike.items()
        for at, path in enumerate(own, 1)
    }
    return {
        row: _hidden(result, {path: names[path] for path in _paths(result)})
        for row, result in results.items()
    }


def _paths(result: Result) -> Iterator[str]:
    recipes = [result["recipe"], *result["recipe"].get("members", [])]
    for text in (text for own in recipes for text in own.values() if isinstance(text, str)):
        for step in parse(text):
            yield from filter(_IS_PATH.fullmatch, step.options.values())
    yield from (
        own["name"]
        for own in result["backbones"]
        if own.get("is_local") or re.match(r"[/\\~.]|\w:", own["name"])
    )


def _last(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _hidden(result: Result, names: dict[str, str]) -> Result:
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return pattern.sub(lambda match: names[match[0]], value) if isinstance(value, str) else value

    def word(flag: str, text: str) -> str:
        if flag == "--recipe":
            return json.dumps(cleaned(json.loads(text)))
        return _last(text) if flag in _DATA_FLAGS or text.lower().endswith(".toml") else cleaned(text)

    shown: Result = {
        key: cleaned(result[key]) for key in ("recipe", "notes", "backbones", "fits") if key in result
    }
    for key in ("data", "split"):
        shown[key] = result[key] | {"notes": [_EXAMPLES.sub("", note) for note in result[key]["notes"]]}
    words = pairwise(["", *shlex.split(result.get("command", ""))])
    return result | shown | {"command": shlex.join(word(*pair) for pair in words)}
