"""A trained model on disk: one safetensors file that also records which pictures it has seen.

The first network's weights keep their own names, so the file serves as a backbone's `weights` too.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import safe_open

from histozoo.api.errors import InputError, WeightsError, some
from histozoo.data.files import write_bytes
from histozoo.engine.weights import damaged, undamaged

FORMAT = 1
FOLDER = "models"
_OURS = "histozoo"


@dataclass(frozen=True)
class Seen:
    """Sixteen-byte digests of the pictures, and of the groups' names, that a model learnt from."""

    pictures: frozenset[bytes] = frozenset()
    groups: frozenset[bytes] = frozenset()

    def __add__(self, other: Seen) -> Seen:
        return Seen(self.pictures | other.pictures, self.groups | other.groups)


@dataclass(frozen=True)
class Saved:
    path: Path
    classes: tuple[str, ...]
    backbones: tuple[str, ...]
    seen: Seen
    preprocessing: Sequence[Mapping[str, Any]] = ()
    targets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """What each stain normaliser aimed at."""


def name_digests(names: Iterable[str]) -> frozenset[bytes]:
    return frozenset(xxhash.xxh3_128_digest(name.encode(errors="replace")) for name in set(names) if name)


def read_saved(path: Path) -> Saved | None:
    """None for a file that histozoo did not write."""
    if path.suffix != ".safetensors":
        return None
    with safe_open(undamaged(path), "numpy") as file:
        try:
            about = json.loads((file.metadata() or {}).get(_OURS, "{}"))
        except ValueError as error:
            raise damaged(path, error) from None
        if not about:
            return None
        if about["format"] > FORMAT:
            raise WeightsError(f"{path} is from a later histozoo. Upgrade to read it.")
        seen = [file.get_tensor(f"{_OURS}.seen.{part}") for part in ("pictures", "groups")]
    sets = (frozenset(np.frombuffer(each, "V16").tolist()) for each in seen)
    names = tuple(about["classes"]), tuple(about["backbones"])
    return Saved(path, *names, Seen(*sets), about["preprocessing"], about.get("targets", {}))


def find_saved(path: Path) -> list[Saved]:
    """A model file, or the models in a row's folder."""
    files = [*path.glob(f"{FOLDER}/*.safetensors"), *path.glob("*.safetensors")] if path.is_dir() else [path]
    if found := [saved for file in sorted(files) if (saved := read_saved(file))]:
        return found
    if rows := sorted(folder.parent for folder in path.glob(f"results/*/{FOLDER}")):
        raise InputError(f"init={path} holds a whole run. Name one of its trained rows: {some(rows, 3)}.")
    raise InputError(
        f"init={path} holds no model that histozoo saved. Name a row's folder, OUT/results/ROW, that was "
        "trained without save=false. Other checkpoints go with the backbone, as NAME:weights=FILE."
    )


def write_model(saved: Saved, networks: Sequence[Any], head: Any) -> None:
    import torch
    from safetensors.torch import save

    tensors = {
        prefix + name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for prefix, module in _parts(networks, head).items()
        for name, value in module.state_dict().items()
    }
    for part, digests in vars(saved.seen).items():
        tensors[f"{_OURS}.seen.{part}"] = torch.tensor(np.frombuffer(b"".join(sorted(digests)), np.uint8))
    about = {"format": FORMAT, "classes": saved.classes, "backbones": saved.backbones}
    about["preprocessing"] = [network.preprocessing for network in networks]
    about |= {"targets": saved.targets} if saved.targets else {}
    write_bytes(saved.path, save(tensors, {_OURS: json.dumps(about)}))


def load_model(saved: Saved, networks: Sequence[Any], head: Any, classes: tuple[str, ...]) -> None:
    from histozoo.engine.networks.checkpoints import load_weights, read_state

    state = read_state(saved.path)
    *parts, (head_prefix, _) = _parts(networks, head).items()
    try:
        for prefix, network in parts:
            load_weights(network, saved.path, _under(prefix, state))
    except WeightsError as error:
        raise WeightsError(
            f"{saved.path} was trained from {'+'.join(saved.backbones)}, and does not fit this backbone."
        ) from error
    own, new = _under(head_prefix, state), head.state_dict()
    if saved.classes == classes and all(name in own and own[name].shape == new[name].shape for name in new):
        head.load_state_dict(own)


def _parts(networks: Sequence[Any], head: Any) -> dict[str, Any]:
    parts = {f"{_OURS}.network{at}." if at else "": network.model for at, network in enumerate(networks)}
    return parts | {f"{_OURS}.head.": head}


def _under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    inside = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    return {name: value for name, value in inside.items() if not name.startswith(f"{_OURS}.")}
