"""What this machine has, found without importing torch."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import joblib

from histozoo.api.errors import InputError


@cache
def cores() -> int:
    """Those that this process may use: affinity masks and cgroup quotas count."""
    return joblib.cpu_count()


@cache
def cpu() -> dict[str, str]:
    """The processor's `name` and instruction `flags`. Virtual machines often blur the name."""
    fields: dict[str, str] = {}
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text().split("\n\n")[0], re.MULTILINE))
    name = (
        fields.get("model name") or _ask("sysctl", "-n", "machdep.cpu.brand_string") or platform.processor()
    )
    family = f" (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else ""
    return {"name": (name or platform.machine()) + family, "flags": fields.get("flags", "")}


def cpu_has_bf16() -> bool:
    return "avx512_bf16" in cpu()["flags"]


def check_native(precision: str, native: Collection[str]) -> None:
    if precision != "auto" and precision not in native:
        raise InputError(f"This hardware has no native {precision}. Choose from: auto, {', '.join(native)}.")


def cpu_summary() -> str:
    return f"{cpu()['name']}, {cores()} cores"


@cache
def gpu_hint() -> str:
    """Empty where there is surely no GPU; otherwise text that changes when the visible GPUs do."""
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return "apple"
    names = _ask("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    return names and f"{names} {os.environ.get('CUDA_VISIBLE_DEVICES')}"


def feeds_a_gpu() -> bool:
    """Whether the cores are likely to be free for decoding while a network runs."""
    return bool(gpu_hint()) and cores() >= 4


@cache
def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def versions(packages: Iterable[str]) -> dict[str, str | None]:
    return {package: version(package) for package in packages}


def _ask(*command: str) -> str:
    if shutil.which(command[0]):
        with suppress(subprocess.SubprocessError):
            return subprocess.run(
                command, capture_output=True, text=True, timeout=20, check=True
            ).stdout.strip()
    return ""
