"""Frozen networks on a CPU: one OpenVINO stream a core."""

import errno
import io
import logging
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import openvino as ov

from histozoo.api.contracts import Array, Image
from histozoo.engine import hardware

GRAPH = "graph.xml"
_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}  # int8 is in the graph itself
# A batch of few pixels keeps the activations in the processor's cache, and one of several small images
# reads the weights less often. A fixed one keeps a feature independent of how many images came with it.
_BATCH_PIXELS, _BATCHES = 2 * 224**2, (2, 16)


@cache
def _core() -> Any:
    return ov.Core()


def native_precisions() -> list[str]:
    """The 16-bit types that this processor computes in, best first."""
    native = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in ("bf16", "fp16") if name.upper() in native]


def export(encoder: Any, folder: Path) -> None:
    import torch

    size_px = encoder.preprocessing["size_px"]
    example = torch.zeros(
        (int(np.clip(_BATCH_PIXELS // size_px**2, *_BATCHES)), size_px, size_px, 3), dtype=torch.uint8
    )
    for name in ("openvino", "torch.fx"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # A failed export prints its whole graph. The caller says why it failed.
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), torch.no_grad():
        program = torch.export.export(encoder, (example,))
        graph = ov.convert_model(program, input=[(list(example.shape), ov.Type.u8)])
    save_graph(graph, folder)


def save_graph(graph: Any, folder: Path) -> None:
    try:
        ov.save_model(graph, folder / GRAPH, compress_to_fp16=False)
    except RuntimeError as error:  # all that it says of a full disk or quota is "iostream error"
        raise OSError(
            errno.ENOSPC, f"{folder.parent} has no room for a graph. Try `histozoo cache prune`."
        ) from error


def compile_graph(folder: Path, precision: str) -> Any:
    config = {
        "INFERENCE_PRECISION_HINT": _TYPES[precision],  # unset, OpenVINO would pick bf16 silently
        "NUM_STREAMS": hardware.cores(),
        "INFERENCE_NUM_THREADS": hardware.cores(),
        "ENABLE_CPU_PINNING": False,  # two runs on one machine would pin to the same cores
    }
    return _core().compile_model(folder / GRAPH, "CPU", config)


class OpenVinoRunner:
    def __init__(self, folder: Path, precision: str, resize: Callable[[Image], Image]) -> None:
        compiled, self._resize = compile_graph(folder, precision), resize
        self._batch = compiled.input().shape[0]
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(hardware.cores()):
            request = compiled.create_infer_request()
            self._idle.put((request, request.get_input_tensor().data))
        # The bindings' first conversion to NumPy deadlocks if two threads make it at once (2026.5).
        self._infer([])

    def __call__(self, images: Sequence[Image], pool: Executor) -> Array:
        batches = [images[start : start + self._batch] for start in range(0, len(images), self._batch)]
        return np.concatenate(list(pool.map(self._infer, batches)))

    def _infer(self, images: Sequence[Image]) -> Array:
        request, pixels = self._idle.get()
        try:
            for slot, image in enumerate(images):
                pixels[slot] = self._resize(image)
            pixels[len(images) :] = 0
            return request.infer()[0][: len(images)]
        finally:
            self._idle.put((request, pixels))
