"""Load a blueprint's network with all of its weights, or fail."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from histozoo.api.contracts import offer
from histozoo.api.errors import InputError, WeightsError, describe
from histozoo.api.records import TRUST, Backbone
from histozoo.engine.blueprint import Blueprint, choose_stages
from histozoo.engine.networks.checkpoints import load_weights
from histozoo.engine.networks.encoder import Encoder, Loaded, Output, channels_first
from histozoo.engine.weights import is_timm


def loader_for(blueprint: Blueprint) -> Callable[[Backbone, bool], Loaded]:
    """Imports the network's library, which takes seconds."""
    if blueprint.folder is None:
        return partial(_from_factory, blueprint.options)
    if is_timm(blueprint.folder):
        from histozoo.engine.networks.from_timm import load_timm

        return partial(load_timm, blueprint.folder)
    from histozoo.engine.networks.from_transformers import load_transformers

    return partial(load_transformers, blueprint.folder, bool(blueprint.options.get(TRUST)))


def build(blueprint: Blueprint, seed: int | None = None) -> Encoder:
    """With a seed, the weights are drawn from it and none are loaded."""
    return Encoder(load(blueprint, seed or 0, seed is None), blueprint.record).eval()


def load(blueprint: Blueprint, seed: int, pretrained: bool = True) -> Loaded:
    """The network as its library or factory makes it."""
    record = blueprint.record
    try:
        with _seeded(seed):
            return loader_for(blueprint)(record, pretrained)
    except InputError:
        raise
    except Exception as error:
        what = record.weights or record.source or record.name
        way_out = "" if record.weights else f" If you have its weights, write {record.name}:weights=FILE."
        raise WeightsError(f"Cannot load {what} ({describe(error)}).{way_out}") from error


def state_digest(record: Backbone, options: Mapping[str, Any]) -> str:
    state = xxhash.xxh3_128()
    with _seeded(0):
        model = _from_factory(options, record, pretrained=True).model
    for tensor in model.state_dict().values():
        state.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A factory that draws weights draws the same ones each time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _forget(model: nn.Module) -> None:
    for module in model.modules():
        if callable(reset := getattr(module, "reset_parameters", None)):
            reset()
        else:
            for parameter in module.parameters(recurse=False):
                nn.init.trunc_normal_(parameter, std=0.02)


def _from_factory(options: Mapping[str, Any], record: Backbone, pretrained: bool) -> Loaded:
    assert record.network
    switch = offer(record.network, pretrained=pretrained and not record.weights)
    model = record.network(**options, **switch)
    if not isinstance(model, nn.Module):
        raise InputError(f"{record.name}: its network factory returned {type(model).__name__}, not a module.")
    if pretrained and record.weights:
        load_weights(model, record.weights)
    elif not pretrained and not switch:
        _forget(model)  # the factory may have loaded weights

    def outputs(model: Any, images: Tensor) -> list[Output]:
        result = model(images)
        stages = list(result) if isinstance(result, list | tuple) else [result]
        chosen = [stages[at] for at in choose_stages(record.stages or "-1", len(stages))]
        return [
            Output(out[:, 1:], out[:, 0]) if out.ndim == 3 else Output(channels_first(model, out))
            for out in chosen
        ]

    return Loaded(model.float(), outputs, {})
