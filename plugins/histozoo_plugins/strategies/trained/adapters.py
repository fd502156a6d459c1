"""LoRA, by peft: Hu et al., ICLR 2022."""

import re
from typing import Any

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn

import histozoo
from histozoo_plugins.strategies.trained.stages import called_modules

_USUAL_WEIGHT_SIZE = 0.02  # as in most transformers; larger weights need larger changes


def add_adapters(network: Any, rank: int, weight_size: float) -> list[nn.Parameter]:
    """To every plain linear and convolutional layer that runs. Returns their parameters."""
    called = set(called_modules(network))
    targets = {
        name: layer
        for name, layer in network.model.named_modules()
        if layer in called and type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "groups", 1) == 1
    }
    if not targets:
        raise histozoo.InputError("lora finds no plain linear or convolutional layer in this network.")
    alpha, pattern = rank * weight_size / _USUAL_WEIGHT_SIZE, "|".join(map(re.escape, targets))
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=pattern), network.model)
    return [parameter for name, parameter in network.named_parameters() if "lora_" in name]


def merge_adapters(network: Any) -> None:
    """Leaves the network with the layers and names that it came with."""
    for name, layer in list(network.model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            network.model.set_submodule(name, layer.get_base_layer())
