"""Weights from a file of the user's."""

import os
import pickle
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from histozoo.api.errors import WeightsError, some

_TOKENS = re.compile(r"(cls|reg|register|dist)_tokens?")
# Checkpoints may hold these beside the weights: what only pretraining uses, and tables that are computed.
_IDLE = re.compile(r"(mask_token|attn_mask|_index|_ids|_table|_idxs|num_batches_tracked)$")


def require(missing: Sequence[str], source: object) -> None:
    if missing:
        raise WeightsError(f"{source} lacks {len(missing)} of the network's weights: {some(missing, 3)}.")


def read_state(path: Path) -> dict[str, Tensor]:
    state: Any
    if os.path.getsize(path) < 1024 and Path(path).read_bytes().startswith(b"version https://git-lfs"):
        raise WeightsError(f"{path} is only Git LFS's pointer to the weights. Run `git lfs pull` beside it.")
    if Path(path).suffix == ".safetensors":
        return load_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise WeightsError(f"{path} is not a plain state dict. Save model.state_dict() instead.") from None
    for key in ("teacher", "state_dict", "model_state_dict", "model"):
        state = state[key] if isinstance(state.get(key), dict) else state
    return state


def load_weights(model: nn.Module, path: Path, given: dict[str, Tensor] | None = None) -> None:
    """Every weight of the network must be in the file. A spare classifier's may be too."""
    state, own = read_state(path) if given is None else given, model.state_dict()
    known = own.keys()
    # Wrappers such as DataParallel and Lightning modules put a prefix before every name.
    prefixes = ["", *sorted({name.split(".")[0] + "." for name in state})]
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in state for name in known))
    state = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    if other := [name for name in known if name in state and state[name].shape != own[name].shape]:
        raise WeightsError(f"{path} is for another network: the shapes of {some(other, 3)} differ.")
    missing, spare = model.load_state_dict(state, strict=False)
    require(missing, path)
    refuse_spare(model, spare, path)


def refuse_spare(model: nn.Module, spare: Iterable[str], source: object, way_out: str = "") -> None:
    """A network with more depth, layer scale or registers has every name of the plain one, and more."""
    parts = {name.split(".")[0] for name in model.state_dict()}
    inside = (name for name in sorted(spare) if name.split(".")[0] in parts or _TOKENS.fullmatch(name))
    if lost := [name for name in inside if not _IDLE.search(name) and not _is_dropped(model, name)]:
        raise WeightsError(f"{source} is for a larger network: it also has {some(lost, 3)}.{way_out}")


def _is_dropped(model: nn.Module, weight: str) -> bool:
    """Whether the weight's layer was taken out, as a classifier is."""
    if weight.startswith("blocks."):  # there, timm's Identity stands for an option that is off
        return False
    taken_out = (name for name, layer in model.named_modules() if isinstance(layer, nn.Identity))
    return any(weight.startswith(f"{name}.") for name in taken_out)
