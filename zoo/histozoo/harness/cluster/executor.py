"""What `--executor NAME:KEY=VALUE,...` asks for."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import parse, shorthand
from histozoo.engine import hardware

_NAMES = ("local", "slurm")
_SHORT = {"cpus": "cpus-per-task"}
# Each job is one process, which is watched by its id and writes a log where histozoo can name it.
_RESERVED = {"array", "clusters", "error", "nodes", "ntasks", "ntasks-per-node", "output", "parsable"}
_RESERVED |= {"cluster", "quiet", "signal", "test-only", "wait", "wrap"}
# sbatch's variables that are not named after their option.
_VARIABLES = {"array": "array-inx", "mem": "mem-per-node", "time": "timelimit"}


@dataclass(frozen=True)
class Executor:
    name: str
    jobs: int
    """The most that are queued or running at once."""
    retries: int
    sbatch: Mapping[str, str | bool]

    @property
    def rival_variables(self) -> list[str]:
        """Such as SBATCH_PARTITION, which sbatch would obey in place of a line of the script."""
        keys = (_VARIABLES.get(key, key) for key in [*self.sbatch, *_RESERVED])
        return [f"SBATCH_{key.upper().replace('-', '_')}" for key in keys]


def read_executor(given: str | Mapping[str, Any]) -> Executor:
    if len(steps := parse(shorthand(given))) != 1:
        raise InputError(f"Name one executor, not {given!r}. Quote a value that holds a + or a comma.")
    name, options = steps[0].name, {key.replace("_", "-"): text for key, text in steps[0].options.items()}
    if name not in _NAMES:
        raise InputError(f"There is no executor {name!r}. {suggest(name, _NAMES)}")
    jobs = _whole(options, "jobs", 8 if name == "slurm" else len(hardware.visible_gpus()) or 2, 1)
    retries = _whole(options, "retries", 2, 0)
    if name == "slurm":
        if absent := [command for command in ("sbatch", "squeue", "srun") if not shutil.which(command)]:
            raise InputError(f"--executor slurm needs {absent[0]}, which is not here. Run on a login node.")
        return Executor(name, jobs, retries, _sbatch(options))
    if os.name != "posix":
        raise InputError("--executor local needs Linux or macOS.")
    for key in options:
        raise InputError(f"The executor local has no option {key!r}. {suggest(key, ['jobs', 'retries'])}")
    return Executor(name, min(jobs, hardware.cores()), retries, {})


def _whole(options: dict[str, str], key: str, default: int, least: int) -> int:
    if not (text := options.pop(key, str(default))).isdecimal() or int(text) < least:
        raise InputError(f"The executor's {key} must be a whole number from {least} up, not {text!r}.")
    return int(text)


def _sbatch(options: Mapping[str, str]) -> dict[str, str | bool]:
    """submitit quotes each value. That leaves line breaks, and backslashes, which sbatch reads as escapes."""
    found: dict[str, str | bool] = {}
    for key, text in options.items():
        if key in _RESERVED:
            raise InputError(f"histozoo cannot follow its jobs if sbatch's {key} is set. Leave it out.")
        if not text.isprintable():
            raise InputError(f"The executor's {key} must be one line of plain text, not {text!r}.")
        if text.lower() != "false":
            found[_SHORT.get(key, key)] = text.lower() == "true" or text.replace("\\", "\\\\")
    return found
