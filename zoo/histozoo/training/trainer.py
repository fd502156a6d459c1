"""The trainer that one fold's plugins are handed."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import nn

from histozoo.api.contracts import Array
from histozoo.api.trainer import Examples, Load, Schedule
from histozoo.engine.with_torch import TYPES
from histozoo.training.batches import Batches, in_pieces
from histozoo.training.learner import Rates
from histozoo.training.loop import is_sound, train, worth_saving_after, write_checkpoint
from histozoo.training.memory import reusing_memory
from histozoo.training.saved import Saved, find_saved, load_model, write_model
from histozoo.training.setup import Setup


@dataclass
class FoldTrainer:
    setup: Setup
    seed: int
    folder: Path
    """For checkpoints."""
    saved: Saved
    """What `save` will write."""
    choose: Callable[[Sequence[Saved]], Saved]
    """Of several earlier models, one that has not seen this fold's test data."""
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    earlier_seconds: float = 0.0
    """Training that was done before a kill."""
    start: str | None = None
    """The earlier model that was loaded."""
    keeps: bool = True
    """If not, `save` writes nothing."""

    def fit(
        self,
        model: nn.Module,
        rates: Rates,
        examples: Examples,
        validation: Examples | None,
        schedule: Schedule,
    ) -> None:
        began = time.perf_counter()
        last, done = (self.folder / f"{len(self.records)}-{name}.ckpt" for name in ("last", "done"))
        if is_sound(done):
            finished = torch.load(done, map_location="cpu", weights_only=True)
        else:
            batches, n_classes = Batches(len(examples.labels), schedule, self.seed), len(self.saved.classes)
            with self.running(model):
                prepare(model, rates)
                best, record = train(model, rates, examples, validation, batches, n_classes, self.setup, last)
            finished = {"best": best, "record": record}
            if record["seconds"] >= worth_saving_after(model):
                write_checkpoint(done, finished)
            last.unlink(missing_ok=True)
        model.load_state_dict(finished["best"], strict=False)
        model.zero_grad()
        self.records.append(finished["record"] | ({"start": self.start} if self.start else {}))
        curve = finished["record"]["curve"]
        if min(curve.get("val_loss") or curve["train_loss"][-1:]) > 0.99 * math.log(len(self.saved.classes)):
            self.notes.append("its loss is no better than a guess's. Look at its curves, rate and epochs.")
        self.earlier_seconds += max(0, finished["record"]["seconds"] - (time.perf_counter() - began))

    def predict(self, model: nn.Module, load: Load, count: int) -> Array:
        with self.running(model.eval()), torch.no_grad():
            logits = [self.forward(model, load, rows, None).cpu() for rows in in_pieces(np.arange(count))]
        return torch.cat(logits).double().softmax(dim=1).numpy()

    def save(self, networks: Sequence[Any], head: Any) -> None:
        if self.keeps:
            write_model(self.saved, networks, head)

    def load(self, path: Path, networks: Sequence[Any], head: Any) -> None:
        earlier = self.choose(find_saved(path))
        load_model(earlier, networks, head, self.saved.classes)
        self.saved = replace(self.saved, seen=self.saved.seen + earlier.seen)
        self.start = earlier.path.name
        for then, network in zip(earlier.preprocessing, networks, strict=False):
            now = json.loads(json.dumps(network.preprocessing))  # tuples as lists
            if other := [f"{name}={value}" for name, value in then.items() if value != now[name]]:
                self.notes.append(f"its start was trained with {', '.join(other)}, which differs here.")
        for name, target in earlier.targets.items():
            if list(target) != list(self.saved.targets.get(name, ())):
                aim = f"{name}:target={'/'.join(map(str, target))}"
                self.notes.append(f"its start was trained with {aim}, which differs here.")

    @contextmanager
    def running(self, model: nn.Module) -> Iterator[None]:
        model.to(self.setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with reusing_memory(), torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield

    def forward(self, model: nn.Module, load: Load, rows: Array, epoch: int | None) -> torch.Tensor:
        kind = TYPES[self.setup.precision]
        with torch.autocast(self.setup.device, kind, enabled=kind is not None):
            return model(move_data_to_device(load(rows, epoch), self.setup.device))


def prepare(model: nn.Module, rates: Rates) -> None:
    """`requires_grad` alone would not stop batch norm from updating its statistics."""
    model.train().requires_grad_(False)
    for parameters, _ in rates:
        for parameter in parameters:
            parameter.requires_grad_(True)
    for module in model.modules():
        learning = [parameter.requires_grad for parameter in module.parameters()]
        if learning and not any(learning):
            module.eval()
