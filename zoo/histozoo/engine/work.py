"""Sharing work among the cores, and showing how far it has come."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

from tqdm import tqdm

from histozoo.engine import hardware

A = TypeVar("A")
B = TypeVar("B")
_WORTH_A_THREAD_SECONDS = 1.8e-4  # below this, handing the GIL over costs more than a second core gains
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {unit}, {remaining} left"


def progress(task: str, total: int, unit: str) -> Any:
    hidden = None if total else True  # None leaves it to whether stderr is a terminal
    return tqdm(desc=task, total=total, unit=unit, bar_format=_FORMAT, disable=hidden, leave=False)


def spread(pool: Executor, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
    """`pool.map` for small items: one task a core, or none where the first items prove too quick to share."""
    if len(items) <= 8 * hardware.cores():
        return list(pool.map(function, items))
    began = time.perf_counter()
    results = list(map(function, items[:2]))
    if time.perf_counter() - began < 2 * _WORTH_A_THREAD_SECONDS:
        return results + list(map(function, items[2:]))
    step = -(-(len(items) - 2) // hardware.cores())
    shares = [items[start : start + step] for start in range(2, len(items), step)]
    return results + [
        each for share in pool.map(lambda share: list(map(function, share)), shares) for each in share
    ]
