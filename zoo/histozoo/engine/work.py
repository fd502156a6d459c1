"""Sharing work among the cores, and showing how far it has come."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

from tqdm import tqdm

from histozoo.engine import hardware

A = TypeVar("A")
B = TypeVar("B")
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {unit}, {remaining} left"


def progress(task: str, total: int, unit: str) -> Any:
    hidden = None if total else True  # None leaves it to whether stderr is a terminal
    return tqdm(desc=task, total=total, unit=unit, bar_format=_FORMAT, disable=hidden, leave=False)


def spread(pool: Executor, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
    """`pool.map` with one task a core: a task for each small image would cost as much as its work."""
    step = -(-len(items) // hardware.cores())
    shares = [items[start : start + step] for start in range(0, len(items), step)]
    return [
        result for share in pool.map(lambda share: list(map(function, share)), shares) for result in share
    ]
