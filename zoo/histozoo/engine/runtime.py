"""Decide how a network runs on this machine, check that against PyTorch, and remember both."""

import gc
import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, describe
from histozoo.data.files import digest, file_digest, is_disk_full, scratch_name, write_json
from histozoo.data.images import resize
from histozoo.engine import cache, hardware
from histozoo.engine.blueprint import Blueprint
from histozoo.engine.probe import probe_images, straying

log = logging.getLogger("histozoo")
Runner = Callable[[Sequence[Image], Executor], Array]

# Limits on `straying`: for a converted graph in fp32, for 16 bits under --precision auto, and for int8.
MAX_STRAYING_FP32 = 0.002
MAX_STRAYING_16 = 0.1
MAX_STRAYING_8 = 0.5
_INT8_VERSION = 1  # raise it when the same graph would be quantised otherwise
_CALIBRATION_IMAGES = 16
_LARGE_BYTES = 1 << 28


@dataclass(frozen=True)
class Checked:
    """What was found out about one network on one kind of machine."""

    name: str
    runtime: str
    gpu: str | None
    fallback: str | None
    """Why OpenVINO does not run it, on a CPU."""
    preprocessing: dict[str, Any]
    straying: dict[str, float | None]
    """From PyTorch's fp32, for each native precision, best first. None where it gave no numbers."""
    setup_seconds: float
    files: dict[str, str]


@dataclass(frozen=True)
class Runtime:
    blueprint: Blueprint
    folder: Path
    checked: Checked
    precision: str
    exact: Runtime | None = None
    """In fp32, for one in int8."""

    @property
    def identity(self) -> list[str]:
        """Two quantisations of one graph can differ, so their features never mix."""
        graph = [digest(self.checked.files.get("graph.bin"))] if self.exact else []
        return [self.checked.runtime, self.precision, *graph]

    def open(self) -> Runner:
        if self.checked.runtime == "openvino":
            return _openvino_runner(self.folder, self.checked.preprocessing, self.precision)
        from histozoo.engine.networks import build
        from histozoo.engine.with_torch import TorchRunner

        return TorchRunner(build(self.blueprint), self.checked.runtime.removeprefix("torch-"), self.precision)


def prepare(blueprint: Blueprint, device: str, precision: str) -> Runtime:
    """Imports torch only the first time that this network meets this machine."""
    if precision == "int8":
        return _in_int8(blueprint, device)
    if device == "auto" and not hardware.gpu_hint():
        device = "cpu"
    machine = [hardware.cpu(), device, device != "cpu" and hardware.gpu_hint()]
    folder = cache.use("graphs", digest([blueprint.key, machine, hardware.versions(["openvino", "torch"])]))
    checked = _recall(folder) or _check_into(folder, partial(_check, blueprint, device))

    strays = checked.straying
    hardware.check_native(precision, strays)
    if precision == "auto":
        precision = next(name for name, by in strays.items() if by is not None and by <= MAX_STRAYING_16)
    elif strays[precision] is None:
        raise InputError(f"{checked.name} gives no finite features in {precision}. Use --precision auto.")
    return Runtime(blueprint, folder, checked, precision)


def _in_int8(blueprint: Blueprint, device: str) -> Runtime:
    if device not in ("auto", "cpu"):
        raise InputError(f"int8 runs on the CPU only, not on {device}.")
    exact = prepare(blueprint, "cpu", "fp32")
    if why := exact.checked.fallback:
        raise InputError(f"{blueprint.record.name} cannot run in int8, which needs OpenVINO ({why}).")
    folder = cache.use("graphs", digest([exact.folder.name, _INT8_VERSION, hardware.version("nncf")]))
    checked = _recall(folder) or _check_into(folder, partial(_check_int8, exact))
    refuse_if_astray(blueprint.record.name, checked.straying["int8"], "synthetic images")
    return Runtime(blueprint, folder, checked, "int8", exact)


def straying_from_exact(runtime: Runtime, images: Sequence[Image], pool: Executor) -> float | None:
    assert runtime.exact
    return straying(runtime.open()(images, pool), runtime.exact.open()(images, pool))


def refuse_if_astray(name: str, by: float | None, where: str) -> None:
    if by is None or by > MAX_STRAYING_8:
        how = "gives no finite features" if by is None else f"strays {by:.0%} from fp32"
        raise InputError(
            f"{name} in int8 {how} on {where}, and the limit is {MAX_STRAYING_8:.0%}. Use --precision auto."
        )


def _check_int8(exact: Runtime, folder: Path, pool: Executor) -> Checked:
    from histozoo.engine import quantise

    log.info("Quantising %s (once).", exact.blueprint.record.name)
    began, own = time.perf_counter(), exact.checked
    drawn = probe_images(_CALIBRATION_IMAGES, seed=1), probe_images(seed=2)
    quantise.quantise(exact.folder, folder, *(list(map(_resizer(own.preprocessing), each)) for each in drawn))
    by = straying_from_exact(Runtime(exact.blueprint, folder, own, "int8", exact), probe_images(), pool)
    seconds = own.setup_seconds + time.perf_counter() - began
    return replace(own, name=f"{own.name} int8", straying={"int8": by}, setup_seconds=seconds)


def _recall(folder: Path) -> Checked | None:
    if not folder.exists():
        return None
    with suppress(OSError, ValueError, TypeError):
        checked = Checked(**json.loads((folder / cache.ABOUT).read_bytes()))
        if all(file_digest(folder / name) == known for name, known in checked.files.items()):
            return checked
    shutil.rmtree(folder, ignore_errors=True)
    return None


def _check_into(folder: Path, check: Callable[[Path, Executor], Checked]) -> Checked:
    cache.make(scratch := scratch_name(folder))
    try:
        with ThreadPoolExecutor(hardware.cores()) as pool:
            checked = check(scratch, pool)
        checked = replace(checked, files={file.name: file_digest(file) for file in scratch.iterdir()})
        write_json(scratch / cache.ABOUT, asdict(checked))
        try:
            scratch.rename(folder)
        except OSError:
            if not (first := _recall(folder)):
                raise
            return first  # of another run, whose graph is the one that will be used
        return checked
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check(blueprint: Blueprint, device: str, folder: Path, pool: Executor) -> Checked:
    log.info("Preparing %s for this machine (once).", blueprint.record.name)
    began = time.perf_counter()
    from histozoo.engine import with_torch
    from histozoo.engine.networks import build

    device = with_torch.choose_device(device)
    encoder: Any = build(blueprint)
    images = probe_images()
    preprocessing, weight_bytes = encoder.preprocessing, sum(each.nbytes for each in encoder.parameters())
    try:
        reference = with_torch.TorchRunner(encoder, device, "fp32")(images, pool)
    except Exception as error:
        if isinstance(error, InputError) or not blueprint.record.source:  # a plugin's fault stays its own
            raise
        what = f"{blueprint.record.name} cannot take images of {preprocessing['size_px']} px"
        raise InputError(f"{what} ({describe(error)}).") from error
    if not np.isfinite(reference).all():
        raise InputError(f"{blueprint.record.name} gives features that are not finite.")

    def measure(open_runner: Callable[[str], Runner], precision: str) -> float | None:
        try:
            return straying(open_runner(precision)(images, pool), reference)
        except RuntimeError:
            if precision == "fp32":
                raise
            return None  # some operation has no 16-bit kernel

    runtime, fallback, strays = f"torch-{device}", None, {}
    if device == "cpu":
        try:
            from histozoo.engine import with_openvino

            with_openvino.export(encoder, folder)
            if weight_bytes > _LARGE_BYTES:  # OpenVINO is about to make a copy of its own
                encoder = None
                gc.collect()
            runner = partial(_openvino_runner, folder, preprocessing)
            strays = {name: measure(runner, name) for name in [*with_openvino.native_precisions(), "fp32"]}
            if strays["fp32"] is None or strays["fp32"] > MAX_STRAYING_FP32:
                raise InputError("its converted graph disagrees with PyTorch")
            runtime = "openvino"
        except Exception as error:  # tracing and conversion can fail in any way
            if is_disk_full(error):
                raise
            fallback = describe(error)
            for file in folder.iterdir():
                file.unlink()
    if runtime != "openvino":
        in_torch = partial(with_torch.TorchRunner, encoder or build(blueprint), device)
        strays = {name: measure(in_torch, name) for name in [*with_torch.native_precisions(device), "fp32"]}
        if strays["fp32"] is None or strays["fp32"] > MAX_STRAYING_FP32:
            raise InputError(f"{blueprint.record.name} gives other features each time it sees an image.")

    gpu = with_torch.gpu_name(device) if device != "cpu" else None
    seconds = time.perf_counter() - began
    return Checked(blueprint.record.name, runtime, gpu, fallback, preprocessing, strays, seconds, {})


def _openvino_runner(folder: Path, preprocessing: dict[str, Any], precision: str) -> Runner:
    from histozoo.engine.with_openvino import OpenVinoRunner

    return OpenVinoRunner(folder, precision, _resizer(preprocessing))


def _resizer(preprocessing: dict[str, Any]) -> Callable[[Image], Image]:
    return partial(resize, size_px=preprocessing["size_px"], interpolation=preprocessing["interpolation"])
