"""What this machine has, found without importing torch."""

import math
import os
import platform
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import joblib

from histozoo.api.errors import InputError


@cache
def cores() -> int:
    """Those that this process may use: affinity masks and cgroup quotas count, and what Slurm has granted."""
    granted = whole_variable("SLURM_CPUS_PER_TASK") or whole_variable("SLURM_CPUS_ON_NODE")
    return min(filter(None, [joblib.cpu_count(), granted, *quotas()]))


def whole_variable(name: str) -> int:
    """0 where it is unset, or no number."""
    return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """In cores, of this process's cgroup and those above it. joblib reads only the topmost."""
    listing = root / "proc/self/cgroup"
    groups = re.findall(r"^\d+:([^:]*):/(.*)$", listing.read_text() if listing.exists() else "", re.MULTILINE)
    for controllers, group in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1 or 2
        for own in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / own
            with suppress(OSError, ValueError):  # no quota reads "max", or -1
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


@cache
def cpu() -> dict[str, str]:
    """The processor's `name` and instruction `flags`. Virtual machines often blur the name."""
    fields: dict[str, str] = {}
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text().split("\n\n")[0], re.MULTILINE))
    name = fields.get("model name") or _ask("sysctl", "-n", "machdep.cpu.brand_string")
    name = name or platform.processor() or platform.machine()
    family = f" (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else ""
    return {"name": name + family, "flags": fields.get("flags", "")}


def cpu_has_bf16() -> bool:
    return "avx512_bf16" in cpu()["flags"]


def cpu_overflows_int8() -> bool:
    """Without VNNI, x86 sums 8-bit products in 16 bits. Where the flags are unknown, it may."""
    return platform.machine().lower() in ("x86_64", "amd64") and "vnni" not in cpu()["flags"]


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
    return (names := _gpu_names()) and f"{names} {os.environ.get('CUDA_VISIBLE_DEVICES')}"


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    every = ",".join(map(str, range(len(_gpu_names().splitlines()))))
    return [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",") if name]


def _gpu_names() -> str:
    return _ask("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")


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
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=20).strip()
    return ""
