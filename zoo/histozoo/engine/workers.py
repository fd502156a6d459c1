"""Decoding in other processes. Threads share the GIL, and a GPU takes more images than that lets through.

`multiprocessing` would run the user's script again or fork a process that has threads, and it passes all
results through one pipe. Here each process has a socket, and pixels are read from it without the GIL.
"""

import os
import pickle
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from itertools import pairwise
from operator import call
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from histozoo.engine import hardware
from histozoo.engine.work import shares, spread

_WORTH_STARTING = 2048  # images
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from histozoo.engine.workers import serve; serve()"
_LENGTHS = struct.Struct("qq")


class Workers:
    """Tasks must pickle. They run in this process until enough images are expected, and where no GPU is."""

    def __init__(self) -> None:
        self._expected, self.are_on = 0, False
        self._idle: SimpleQueue[socket.socket] = SimpleQueue()
        self._started: list[tuple[subprocess.Popen[bytes], socket.socket]] = []

    def expect(self, count: int) -> None:
        self._expected += count
        self.are_on = self._expected >= _WORTH_STARTING and os.name == "posix" and hardware.feeds_a_gpu()

    def run[B](self, tasks: Sequence[Callable[[], B]]) -> list[B]:
        """One after the other, while this thread waits."""
        if not self.are_on:
            return list(map(call, tasks))
        try:
            line = self._idle.get_nowait()
        except Empty:
            line = self._start()
        try:
            _send(line, tasks)
            answer = _receive(line)
        except EOFError, ConnectionError:
            raise ChildProcessError("A process that decodes images died. Is memory short?") from None
        self._idle.put(line)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def map[B](self, pool: Executor, tasks: Sequence[Callable[[], B]]) -> list[B]:
        """On all cores."""
        if not self.are_on:
            return spread(pool, call, tasks)
        return [each for share in pool.map(self.run, shares(tasks)) for each in share]

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own it misses Ctrl-C. It ends when our side closes, also by a kill.
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, *sys.path],
                stdin=theirs.fileno(),
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._started.append((process, ours))
        return ours

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for process, line in self._started:
            process.kill()
            line.close()
        for process, _line in self._started:
            process.wait()


def serve() -> None:
    with socket.socket(fileno=0) as line, suppress(EOFError, ConnectionError):
        while True:
            tasks = _receive(line)
            try:
                answer: Any = list(map(call, tasks))
            except Exception as error:
                answer = error
            _send(line, answer)


def _send(line: socket.socket, value: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    arrays = [each.raw() for each in buffers]
    sizes = [len(each) for each in arrays]
    head = pickle.dumps((pickled, sizes))
    line.sendall(_LENGTHS.pack(len(head), sum(sizes)) + head)
    for array in arrays:
        line.sendall(array)


def _receive(line: socket.socket) -> Any:
    """Its arrays are views of one block."""
    n_head, n_arrays = _LENGTHS.unpack(_read(line, _LENGTHS.size))
    block = _read(line, n_head + n_arrays)
    pickled, sizes = pickle.loads(block[:n_head])
    ends = np.cumsum([n_head, *sizes]).tolist()
    return pickle.loads(pickled, buffers=[block[start:end] for start, end in pairwise(ends)])


def _read(line: socket.socket, n_bytes: int) -> memoryview:
    rest = whole = np.empty(n_bytes, np.uint8).data
    while rest:
        if not (n_read := line.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[n_read:]
    return whole
