"""A network's files, copied into a model so that it needs neither the hub nor the user's folders."""

import shutil
from pathlib import Path
from typing import Any

from histozoo.api.records import NETWORK_SETTINGS
from histozoo.data.files import write_bytes
from histozoo.engine.blueprint import Blueprint

_PICKLES = (".bin", ".pth")


def carry(blueprint: Blueprint, folder: Path) -> dict[str, Any]:
    """Returns its settings, with `weights` as a name in `folder`."""
    record, weights = blueprint.record, None
    folder.mkdir(parents=True)
    files = [own / name for name in blueprint.files] if (own := blueprint.folder) else []
    for file in (file for file in files if not set(file.suffixes) & set(_PICKLES)):
        shutil.copyfile(file, folder / file.name)
    if pickles := [file for file in files if file.suffix in _PICKLES]:
        _convert(pickles, folder / "model.safetensors")
    if record.weights or not blueprint.folder:
        weights = "weights.safetensors"
        if record.weights and Path(record.weights).suffix == ".safetensors":
            shutil.copyfile(record.weights, folder / weights)
        elif record.weights:
            _convert([Path(record.weights)], folder / weights)
        else:
            from histozoo.engine.networks import build

            _write(build(blueprint).model.state_dict(), folder / weights)
    return {name: getattr(record, name) for name in NETWORK_SETTINGS} | {"weights": weights, "revision": None}


def _convert(files: list[Path], to: Path) -> None:
    from histozoo.engine.networks.checkpoints import read_state

    _write({name: tensor for file in files for name, tensor in read_state(file).items()}, to)


def _write(state: dict[str, Any], to: Path) -> None:
    import torch
    from safetensors.torch import save

    own = {
        name: each.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, each in state.items()
        if isinstance(each, torch.Tensor)
    }
    write_bytes(to, save(own, {"format": "pt"}))
