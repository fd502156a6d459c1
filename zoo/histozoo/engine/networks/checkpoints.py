"""Weights from a file of the user's."""

import argparse
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from histozoo.api.errors import WeightsError, some
from histozoo.engine.weights import damaged

_TOKENS = re.compile(r"(cls|reg|register|dist)_tokens?")
# Checkpoints may hold these beside the weights: what only pretraining uses, and tables that are computed.
_IDLE = re.compile(r"(mask_token|attn_mask|_index|_ids|_table|_idxs|num_batches_tracked)$")


def require(missing: Sequence[str], source: object) -> None:
    if missing:
        raise WeightsError(f"{source} lacks {len(missing)} of the network's weights: {some(missing, 3)}.")


def refuse_shapes(other: Sequence[str], source: object) -> None:
    if other:
        raise WeightsError(f"{source} is for another network: the shapes of {some(other, 3)} differ.")


def read_state(path: Path) -> dict[str, Tensor]:
    if Path(path).suffix == ".safetensors":
        return load_file(path)
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # training scripts save their arguments
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        state = None
    except (EOFError, OSError, RuntimeError) as error:
        raise damaged(path, error) from None
    if not isinstance(state, dict):
        raise WeightsError(f"{path} is not a plain state dict. Save model.state_dict() instead.")
    for key in ("teacher", "state_dict", "model_state_dict", "model"):
        state = state[key] if isinstance(state.get(key), dict) else state
    return state


def load_weights(model: nn.Module, path: Path, given: dict[str, Tensor] | None = None) -> None:
    """Every weight of the network must be in the file. A spare classifier's may be too."""
    state, own = read_state(path) if given is None else given, model.state_dict()
    # Wrappers such as DataParallel and Lightning modules put a prefix before every name.
    cuts = ((name, cut.end()) for name in state for cut in re.finditer(r"^|\.", name))
    found = Counter(name[:at] for name, at in cuts if name[at:] in own)
    prefix, *rivals = sorted(each for each in found if found[each] == max(found.values())) or [""]
    state = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    refuse_shapes([name for name in own if name in state and state[name].shape != own[name].shape], path)
    missing, spare = model.load_state_dict(state, strict=False)
    require(missing, path)
    refuse_spare(model, spare, path)
    if prefix and rivals:
        listed = some(map(repr, [prefix, *rivals]))
        raise WeightsError(f"{path} holds several networks, under {listed}. Save one of them alone.")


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
