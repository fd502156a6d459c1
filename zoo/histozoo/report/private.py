"""A result without the folders of the machine that made it, for publishing."""

import re
import shlex
from itertools import pairwise

from histozoo.api.recipe import parse
from histozoo.report.results import Result

# A hub id and a list such as a/b have slashes too, but neither a root nor a file's suffix.
_IS_PATH = re.compile(
    r"([/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]).*|.*[/\\].*\.(pt|pth|bin|ckpt|safetensors|ttl|png|jpe?g|tiff?)", re.I
)
_DATA_FLAGS = ("--data", "--pretrain-data")


def without_paths(result: Result) -> Result:
    """Each path becomes its last name, wherever it occurs."""
    words = shlex.split(result.get("command", ""))
    paths = {word for flag, word in pairwise(words) if flag in _DATA_FLAGS}
    recipes = [result["recipe"], *result["recipe"].get("members", [])]
    for step in (
        step for own in recipes for text in own.values() if isinstance(text, str) for step in parse(text)
    ):
        paths |= set(filter(_IS_PATH.fullmatch, [step.name, *step.options.values()]))
    paths |= {own["name"] for own in result["backbones"] if own.get("is_local")}
    names = {path: name for path in paths if (name := re.split(r"[/\\]", path.rstrip("/\\"))[-1]) != path}
    if not names:
        return result
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def cleaned(value: object) -> object:
        if isinstance(value, dict):
            return {key: cleaned(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return pattern.sub(lambda match: names[match[0]], value) if isinstance(value, str) else value

    shown = {
        key: cleaned(result[key])
        for key in ("recipe", "notes", "backbones", "plugins", "fits")
        if key in result
    }
    return result | shown | {"command": shlex.join(str(cleaned(word)) for word in words)}
