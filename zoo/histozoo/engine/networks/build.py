"""Load a blueprint's network with all of its weights, or fail."""

from collections.abc import Mapping
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from histozoo.api.contracts import offer
from histozoo.api.errors import InputError, WeightsError, describe
from histozoo.api.records import Backbone
from histozoo.engine.blueprint import Blueprint, choose_stages
from histozoo.engine.networks.checkpoints import load_weights
from histozoo.engine.networks.encoder import Encoder, Loaded, Output, channels_first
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
    if record.weights:
        load_weights(model, record.weights)

    def outputs(model: Any, images: Tensor) -> list[Output]:
        result = model(images)
        stages = list(result) if isinstance(result, list | tuple) else [result]
        chosen = [stages[at] for at in choose_stages(record.stages or "-1", len(stages))]
        return [
            Output(out[:, 1:], out[:, 0]) if out.ndim == 3 else Output(channels_first(model, out))
            for out in chosen
        ]

    return Loaded(model.float(), outputs, {})
