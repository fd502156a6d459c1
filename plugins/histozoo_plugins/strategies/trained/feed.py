"""From patches to a model's inputs, doing once whatever does not change between epochs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import histozoo
from histozoo_plugins.strategies.trained.model import Branch

KEPT_BYTES = 4 << 30
Key = tuple[int, int, int]
"""A patch, its view, and one of its eight flips and turns."""


@dataclass
class Memory:
    """What the feeds of one fit may still keep. The rest is computed each time, to the same values."""

    room: int = KEPT_BYTES

    def take(self, n_bytes: int) -> bool:
        if fits := n_bytes <= self.room:
            self.room -= n_bytes
        return fits


@dataclass
class Feed:
    patches: histozoo.Patches
    listed: NDArray[Any]
    """A row an example: its patch, and its view, or -1 for one that is drawn in each epoch."""
    branches: Sequence[Branch]
    pool: Executor
    memory: Memory
    flips: bool = False
    seed: int = 0
    turn: int = 0
    """For scoring."""

    def __post_init__(self) -> None:
        self._kept: dict[Branch, dict[Key, Tensor]] = {branch: {} for branch in self.branches}

    @property
    def variants(self) -> int | None:
        if self.patches.is_random:
            return None
        views = self.patches.n_views if self.listed[0, 1] < 0 else 1
        return views * (8 if self.flips and any(branch.has_front for branch in self.branches) else 1)

    def __call__(self, rows: NDArray[Any], epoch: int | None) -> list[Tensor]:
        keys, rngs = zip(*(self._draw(row, epoch) for row in rows.tolist()), strict=True)
        return [self._inputs(branch, keys, rngs) for branch in self.branches]

    def _draw(self, row: int, epoch: int | None) -> tuple[Key, int | None]:
        """With a seed for the random transforms, if there are any."""
        patch, view = self.listed[row].tolist()
        if epoch is None:
            return (patch, max(view, 0), self.turn), None
        drawn = np.random.default_rng([self.seed, epoch, row, 2]).integers([self.patches.n_views, 8, 2**63])
        key = patch, int(drawn[0]) if view < 0 else view, int(drawn[1]) * self.flips
        return key, int(drawn[2]) if self.patches.is_random else None

    def _inputs(self, branch: Branch, keys: Sequence[Key], seeds: Sequence[int | None]) -> Tensor:
        def pixels(at: int) -> Tensor:
            rng = None if seeds[at] is None else np.random.default_rng(seeds[at])
            image = self.patches.pixels(*keys[at][:2], rng=rng, network=branch.network)
            return _turned(torch.from_numpy(image), stored[at][2])

        # Pixels are cheap to turn, so they are kept upright. A front's output is kept for each turn.
        stored = keys if branch.has_front else [(patch, view, 0) for patch, view, _ in keys]
        is_fixed = seeds[0] is None
        kept = self._kept[branch] if is_fixed else {}
        found: list[Any] = list(map(kept.get, stored))
        if missing := [at for at, each in enumerate(found) if each is None]:
            made = torch.stack(list(self.pool.map(pixels, missing)))
            made = branch.front(made).cpu() if branch.has_front else made
            for at, each in zip(missing, made, strict=True):
                found[at] = each
            if is_fixed and self.memory.take(made.untyped_storage().nbytes()):
                kept |= {stored[at]: found[at] for at in missing}
        batch = _stacked(found, branch.network.mean.device)
        if not branch.has_front:
            return torch.stack([_turned(each, key[2]) for each, key in zip(batch, keys, strict=True)])
        return batch.contiguous(memory_format=torch.channels_last) if batch.ndim == 4 else batch


def _stacked(tensors: list[Tensor], device: torch.device) -> Tensor:
    """Through pinned memory, so that the copy need not wait for the step before."""
    pinned = device.type == "cuda"
    staged = torch.empty(len(tensors), *tensors[0].shape, dtype=tensors[0].dtype, pin_memory=pinned)
    return torch.stack(tensors, out=staged).to(device, non_blocking=pinned)


def _turned(image: Tensor, way: int) -> Tensor:
    return torch.rot90(image.flip(1) if way >= 4 else image, way % 4) if way else image
