"""All that fixes a network's features. It is known, and can be hashed, before torch is imported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError, WeightsError
from histozoo.api.records import NETWORK_SETTINGS, TRUST, Backbone
from histozoo.data.files import digest, file_digest
from histozoo.engine.weights import find_model, undamaged

# Raise it when the engine would compute other features from the same blueprint.
VERSION = 1
_STAGES = re.compile(r"all|(-?\d+)(?:\.\.(-?\d+))?")
_MAX_SIZE_PX = 4096
_FILES = ("*/*.safetensors", "*.safetensors", "*.bin", "*.pt*")


@dataclass(frozen=True)
class Blueprint:
    record: Backbone
    options: Mapping[str, Any]
    """For the record's `network` factory, or for a `source`, whether its code may run."""
    folder: Path | None
    revision: str | None
    weights_digest: str
    key: str
    files: Sequence[str] = ()
    """Those in `folder` that it is built from."""


def check_settings(record: Backbone) -> None:
    if record.stages and not _STAGES.fullmatch(record.stages):
        raise InputError(f"{record.name}: stages={record.stages} is none of all, 3, 1..3 and -4..-1.")
    if record.size_px is not None and not 0 < record.size_px <= _MAX_SIZE_PX:
        raise InputError(f"{record.name}: size_px must lie between 1 and {_MAX_SIZE_PX}.")
    if any(len(values) not in (1, 3) for values in (record.mean, record.std) if values):
        raise InputError(f"{record.name}: mean and std take one number or three, as in 0.5/0.5/0.5.")
    if max(record.mean or [0]) > 1:
        raise InputError(f"{record.name}: mean and std are for pixels from 0 to 1. Divide them by 255.")
    if min(record.std or [1]) <= 0:
        raise InputError(f"{record.name}: std must be above 0.")


def choose_stages(stages: str, count: int) -> list[int]:
    """Numbered from 0 as timm and transformers do; negative from the end; ranges include both ends."""
    match = _STAGES.fullmatch(stages)
    assert match
    ends = (0, -1) if stages == "all" else (int(match[1]), int(match[2] or match[1]))
    first, last = (end + count if end < 0 else end for end in ends)
    if not 0 <= first <= last < count:
        raise InputError(f"stages={stages} does not fit this network, whose stages are 0..{count - 1}.")
    return list(range(first, last + 1))


def draw_up(record: Backbone, options: Mapping[str, Any], code: Any) -> Blueprint:
    """`code` identifies the plugin's code and options, which matter only to a `network` factory."""
    if record.source and record.weights and (Path(record.weights) / "config.json").is_file():
        record = replace(record, source=str(record.weights), weights=None, revision=None)
    folder, revision, weights, names = None, record.revision, [], []
    if record.weights:
        if not (path := Path(record.weights)).is_file():
            inside = [file for pattern in _FILES for file in sorted(path.glob(pattern))]
            if len(inside) == 1 and inside[0].parent == path:
                return draw_up(replace(record, weights=inside[0]), options, code)
            way_out = f" Name one such as {inside[0]}." if inside else ""
            raise WeightsError(f"{record.weights}: no such weights file.{way_out}")
        weights.append(file_digest(undamaged(path)))
    if record.source:
        files = find_model(record, trusted=bool(options.get(TRUST)))
        folder, revision, names, code = files.folder, files.revision, files.names, None
        weights.append(files.digest)
    elif not weights and not revision:
        # The factory loads weights that we cannot see, so it has to run before the cache can be trusted.
        from histozoo.engine.networks import state_digest

        weights.append(state_digest(record, options))
    weights_digest = digest(weights or revision)
    settings = {
        name: getattr(record, name) for name in NETWORK_SETTINGS if name not in ("weights", "revision")
    }
    # Only where set, so that a record without them keeps its key. `architecture` is in the files' digest.
    settings |= {"timm_args": dict(record.timm_args)} if record.timm_args else {}
    settings |= {"model_type": record.model_type} if record.model_type else {}
    key = digest([VERSION, weights_digest, settings, code])
    return Blueprint(record, options, folder, revision, weights_digest, key, names)
