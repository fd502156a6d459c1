"""Load a blueprint's network with all of its weights, or fail."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors.torch import load_file
from torch import Tensor, nn

from histozoo.api.contracts import offer
from histozoo.api.errors import InputError, WeightsError, describe, some
from histozoo.api.records import Backbone
from histozoo.engine.blueprint import Blueprint, choose_stages
from histozoo.engine.networks.encoder import Encoder, Loaded, Output, require
from histozoo.engine.weights import is_timm


def build(blueprint: Blueprint) -> Encoder:
    record, folder = blueprint.record, blueprint.folder
    try:
        if folder is None:
            loaded = _from_factory(record, blueprint.options)
        elif is_timm(folder):
            from histozoo.engine.networks.from_timm import load_timm

            loaded = load_timm(folder, record)
        else:
            from histozoo.engine.networks.from_transformers import load_transformers

            loaded = load_transformers(folder, record)
        if record.weights:
            _load_weights(loaded.model, Path(record.weights))
    except InputError:
        raise
    except Exception as error:
        what = record.weights or record.source or record.name
        raise WeightsError(f"Cannot load {what} ({describe(error)}).") from error
    return Encoder(loaded, record).eval()


def state_digest(record: Backbone, options: Mapping[str, Any]) -> str:
    state = xxhash.xxh3_128()
    for tensor in _from_factory(record, options).model.state_dict().values():
        state.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


def _from_factory(record: Backbone, options: Mapping[str, Any]) -> Loaded:
    assert record.network
    with torch.random.fork_rng(devices=[]):  # a factory that draws weights draws the same ones each time
        torch.manual_seed(0)
        model = record.network(**options, **offer(record.network, pretrained=not record.weights))
    if not isinstance(model, nn.Module):
        raise InputError(f"{record.name}: its network factory returned {type(model).__name__}, not a module.")

    def outputs(model: Any, images: Tensor) -> list[Output]:
        result = model(images)
        stages = list(result) if isinstance(result, list | tuple) else [result]
        chosen = [stages[at] for at in choose_stages(record.stages or "-1", len(stages))]
        return [Output(out[:, 1:], out[:, 0]) if out.ndim == 3 else Output(out) for out in chosen]

    return Loaded(model.float(), outputs, {})


def _load_weights(model: nn.Module, path: Path) -> None:
    """Every weight of the network must be in the file. A spare classifier's may be too."""
    state: Any
    if path.suffix == ".safetensors":
        state = load_file(path)
    else:
        state = torch.load(path, map_location="cpu", weights_only=True)
    for key in ("state_dict", "model"):
        state = state[key] if isinstance(state.get(key), dict) else state
    known = model.state_dict().keys()
    # Wrappers such as DataParallel and Lightning modules put a prefix before every name.
    prefixes = ["", *sorted({name.split(".")[0] + "." for name in state})]
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in state for name in known))
    state = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    missing, spare = model.load_state_dict(state, strict=False)
    require(missing, path)
    # A deeper network of the same family has every name of a shallower one, and more beside them.
    parts = {name.split(".")[0] for name in known}
    if deeper := [name for name in spare if name.split(".")[0] in parts and not _is_dropped(model, name)]:
        raise WeightsError(f"{path} is for a larger network: it also has {some(deeper, 3)}.")


def _is_dropped(model: nn.Module, weight: str) -> bool:
    """Whether the weight's layer was taken out, as a classifier is."""
    return isinstance(dict(model.named_modules()).get(weight.rpartition(".")[0]), nn.Identity)
