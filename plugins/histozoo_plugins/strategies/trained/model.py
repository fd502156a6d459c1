"""The model that is trained: each backbone, and one linear layer on their features."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from histozoo_plugins.strategies.trained.stages import blank, find_stages

_FRONT_BATCH, _GPU_FRONT_BATCH = 8, 32


class _Reached(Exception):
    pass


class Branch(nn.Module):
    """One network. `front` runs whatever is frozen at its start, and `forward` the rest."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        with torch.no_grad():
            self.width = network(blank(network)).shape[1]
        matrices = [each.detach() for each in network.parameters() if each.ndim > 1]
        self.weight_size = median([float(each.norm()) / each.numel() ** 0.5 for each in matrices] or [0])
        # Adam moves every weight by about its rate in a step, and trained networks differ tenfold in
        # the size of their weights. Batch norm absorbs larger steps.
        normed = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
        self.usual_rate = self.weight_size * (0.01 if normed else 0.002)
        self.has_front, self._n_blank = False, 0
        self.learning: list[str] = []
        self._cut: list[nn.Module] = []  # in a list, or it would be registered twice

    def freeze_all_but(self, count: int) -> list[nn.Parameter]:
        """The parameters of the last `count` stages."""
        self.has_front = True
        if not count:
            return []
        stages = find_stages(self.network)
        modules = [module for stage in stages[-count:] for module in stage]
        self.learning = [name for name, module in self.network.model.named_modules() if module in modules]
        self._cut = modules[:1]
        self.has_front = count < len(stages) and (self._cut_is_clean(0) or self._cut_is_clean(1))
        return list(nn.ModuleList(modules).parameters())

    @torch.no_grad()
    def front(self, pixels: Tensor) -> Tensor:
        """In batches of one size, so that no result depends on its neighbours and a resumed run agrees."""
        modes = {module: module.training for module in self.network.modules()}
        self.network.eval()
        pixels = pixels.to(self.network.mean.device)
        size = _FRONT_BATCH if pixels.is_cpu else _GPU_FRONT_BATCH
        padded = torch.cat([pixels, pixels[:1].expand(-len(pixels) % size, -1, -1, -1)])
        found = [self._up_to_cut(each) for each in padded.split(size)]
        for module, mode in modes.items():
            module.training = mode
        return torch.cat(found)[: len(pixels)]

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.has_front:
            return self.network(inputs)
        if not self._cut:
            return inputs
        # The network's own code has to lead to the cut. An empty batch takes it there, or one blank image.
        # The cut was checked on the CPU, and a GPU's kernels need not take an empty batch.
        count = self._n_blank if inputs.is_cpu else 1
        with self._cut[0].register_forward_pre_hook(lambda _, arguments: (inputs, *arguments[1:])):
            return self.network(blank(self.network, count, inputs.device))

    def _up_to_cut(self, pixels: Tensor) -> Tensor:
        if not self._cut:
            return self.network(pixels)
        reached = []

        def stop(_: nn.Module, arguments: Sequence[Tensor]) -> None:
            reached.append(arguments[0])
            raise _Reached

        with self._cut[0].register_forward_pre_hook(stop), suppress(_Reached):
            self.network(pixels)
        return reached[0]

    @torch.no_grad()
    def _cut_is_clean(self, n_blank: int) -> bool:
        """It is not where something bypasses it, as when earlier stages are pooled too."""
        self._n_blank = n_blank
        pixels = blank(self.network, 2).random_(generator=torch.Generator().manual_seed(0))
        whole = self.network(pixels)
        try:
            parted = self(self._up_to_cut(pixels))
        except Exception:
            return False
        return parted.shape == whole.shape and torch.allclose(parted, whole, rtol=1e-3, atol=1e-6)


class Classifier(nn.Module):
    def __init__(self, networks: Sequence[Any], n_classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.branches: Any = nn.ModuleList(map(Branch, networks))
        # From zero, so that the first gradients do not scramble the network to suit a random layer.
        self.head = nn.utils.skip_init(nn.Linear, sum(branch.width for branch in self.branches), n_classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = torch.cat(
            [branch(each) for branch, each in zip(self.branches, inputs, strict=True)], dim=1
        )
        with torch.autocast(features.device.type, enabled=False):  # 16-bit logits would tie
            return self.head(self.dropout(features.float()))
