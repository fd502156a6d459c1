"""Find the stages of any network by watching it run, whichever library built it."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

_WHOLE_SHARE = 0.9  # a module with this much of the weights is the network, not a stage of it


def blank(network: Any, count: int = 1, device: torch.device | None = None) -> torch.Tensor:
    size_px = network.preprocessing["size_px"]
    return torch.zeros(count, size_px, size_px, 3, dtype=torch.uint8, device=device)


def called_modules(network: Any) -> list[nn.Module]:
    """In the order in which they first run."""
    order: dict[nn.Module, None] = {}
    with ExitStack() as hooks, torch.no_grad():
        for module in network.model.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda each, _: order.setdefault(each)))
        network(blank(network))
    return list(order)


def find_stages(network: Any) -> list[list[nn.Module]]:
    """A ResNet's stem and layers, a transformer's embedding and blocks. Each is one or more modules."""
    when = {module: at for at, module in enumerate(called_modules(network))}
    total = _size(network.model)

    def parts(module: nn.Module) -> list[nn.Module]:
        children = [child for child in module.children() if _size(child)]
        if module in when and (_size(module) < _WHOLE_SHARE * total or not children):
            return [module]
        return [part for child in children for part in parts(child)]

    stages: list[list[nn.Module]] = []
    for module in sorted(dict.fromkeys(parts(network.model)), key=when.__getitem__):
        if stages and all(each.ndim < 2 for each in module.parameters()):  # a norm goes with what it follows
            stages[-1].append(module)
        else:
            stages.append([module])
    return stages


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
