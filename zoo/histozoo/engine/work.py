"""Sharing work among the cores, and showing how far it has come."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from histozoo.engine import hardware

GPU_BATCH = 128
"""The most images that a frozen network takes at once. Every smaller batch divides it."""
_WORTH_A_THREAD_SECONDS = 1.8e-4  # below this, handing the GIL over costs more than a second core gains
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {unit}, {remaining} left"


def progress(task: str, total: int, unit: str) -> Any:
    hidden = None if total else True  # None leaves it to whether stderr is a terminal
    return tqdm(desc=task, total=total, unit=unit, bar_format=_FORMAT, disable=hidden, leave=False)


def spread[A, B](pool: Executor, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
    """`pool.map` for small items: one task a core, or none where the first items prove too quick to share."""
    if len(items) <= 8 * hardware.cores():
        return list(pool.map(function, items))
    began = time.perf_counter()
    results = list(map(function, items[:2]))
    if time.perf_counter() - began < 2 * _WORTH_A_THREAD_SECONDS:
        return results + list(map(function, items[2:]))
    done = pool.map(lambda share: list(map(function, share)), shares(items[2:]))
    return results + [each for share in done for each in share]


def shares[A](items: Sequence[A]) -> list[Sequence[A]]:
    """One for each core."""
    step = -(-len(items) // hardware.cores()) or 1
    return [items[start : start + step] for start in range(0, len(items), step)]


def ahead[A](items: Iterator[A]) -> Generator[A]:
    """The next item is made in a thread while the caller has this one. None is no item."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
