"""Runs that share a folder take turns at what only one may do. A kill frees the lock."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def turn(folder: Path, name: str) -> Iterator[None]:
    from filelock import FileLock, Timeout

    (folder / ".locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".locks" / name)
    with ExitStack() as held:
        with suppress(NotImplementedError):  # a file system without locks still serves one run
            try:
                held.enter_context(lock.acquire(timeout=5))
            except Timeout:
                logging.getLogger("histozoo").info("Waiting for another run, which holds %s.", lock.lock_file)
                held.enter_context(lock.acquire(poll_interval=0.5))
        yield
