"""Reading the JSON that histozoo stores: it has a format number, and may be anyone's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError, describe


def read_versioned(path: Path, latest: int, shape: Mapping[str, Any], way_out: str) -> dict[str, Any]:
    """`shape` has a type or a shape for each key. `key?` may be missing, and `*` stands for every key."""
    try:
        _check(found := json.loads(path.read_bytes()), {"format": int}, "it")
        if found["format"] <= latest:
            _check(found, shape, "it")
            return found
    except ValueError as error:
        raise InputError(f"{path} is damaged ({describe(error)}). {way_out}") from None
    raise InputError(f"{path} has format {found['format']}, from a later histozoo. Upgrade to read it.")


def _check(value: Any, shape: Any, name: str) -> None:
    if not isinstance(value, dict if isinstance(shape, dict) else shape):
        raise InputError(f"{name} cannot be {json.dumps(value):.40}")
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        for each in value if key == "*" else [key.rstrip("?")]:
            if each in value:
                _check(value[each], inner, each)
            elif not key.endswith("?"):
                raise InputError(f"{name} has no {key}")
