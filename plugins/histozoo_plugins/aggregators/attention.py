"""Gated attention: Ilse, Tomczak and Welling, ICML 2018."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MAX_DEVIATIONS = 10


class GatedAttention(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, bags: Sequence[Tensor], width: int, n_classes: int, dropout: float) -> None:
        """Features are standardised as in `bags`, so that one rate suits every backbone."""
        super().__init__()
        moments = [torch.var_mean(bag, dim=0, correction=0) for bag in bags]
        variances, means = map(torch.stack, zip(*moments, strict=True))
        spread = (variances.mean(dim=0) + means.var(dim=0, correction=0)).sqrt()
        self.register_buffer("mean", means.mean(dim=0))
        self.register_buffer("scale", torch.where(spread > 1e-8, 1 / spread, 0))
        self.embed = nn.Sequential(nn.Linear(len(spread), width), nn.ReLU(), nn.Dropout(dropout))
        self.gates, self.attention = nn.Linear(width, width // 2 * 2), nn.Linear(width // 2, 1, bias=False)
        self.head = nn.Linear(width, n_classes)

    def weigh(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's weight, and its embedding."""
        hidden = self.embed((bag - self.mean).mul_(self.scale).clamp_(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        value, gate = self.gates(hidden).chunk(2, dim=1)
        return self.attention(value.tanh() * gate.sigmoid())[:, 0].float().softmax(dim=0), hidden

    def forward(self, bags: Sequence[Tensor]) -> Tensor:
        weighed = list(map(self.weigh, bags))
        with torch.autocast(self.mean.device.type, enabled=False):  # 16-bit logits would tie
            return self.head(torch.stack([weights @ hidden.float() for weights, hidden in weighed]))
