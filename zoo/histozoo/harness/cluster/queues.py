"""Start, watch and cancel single jobs through submitit.

Its own watching needs `sacct`, without which it waits for ever on a job that has died. This asks `squeue`.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from histozoo.api.errors import InputError
from histozoo.engine import hardware
from histozoo.engine.threads import VARIABLES
from histozoo.harness.cluster.executor import Executor

Job = submitit.Job[Any]
Variables = Mapping[str, str | None]
"""Of the environment. None removes one."""
_NO_LIMIT_MINUTES = 10**7
_ORDINARY_WAITS = ("", "None", "Priority", "Resources", "Prolog")


class Queue(Protocol):
    def submit(self, work: Callable[[Variables], Any], slot: int, n_slots: int) -> Job:
        """No two running jobs have one `slot`. `work` must set the variables that it is called with."""

    def ended(self, jobs: Collection[Job]) -> list[Job]:
        """Those that will never answer, if they have not yet."""

    def cancel(self, jobs: Collection[Job]) -> None: ...


class Local:
    """The jobs share out this process's cores and GPUs."""

    def __init__(self, executor: Executor, folder: Path) -> None:
        self._submitit, self._gpus = submitit.LocalExecutor(folder), hardware.visible_gpus()
        self._submitit.update_parameters(timeout_min=_NO_LIMIT_MINUTES, stderr_to_stdout=True)

    def submit(self, work: Callable[[Variables], Any], slot: int, n_slots: int) -> Job:
        cores = hardware.cores() // n_slots
        gpu = self._gpus[slot % len(self._gpus)] if self._gpus else ""  # submitit hides them all
        with _submitting(self._submitit.folder, dict.fromkeys(VARIABLES, str(cores))):
            return self._submitit.submit(work, {"CUDA_VISIBLE_DEVICES": gpu})

    def ended(self, jobs: Collection[Job]) -> list[Job]:
        return [job for job in jobs if job.done()]

    def cancel(self, jobs: Collection[Job]) -> None:
        """Not by submitit's SIGINT, which a process in the background ignores."""
        for _ in range(100):
            if not (jobs := [job for job in jobs if not job.done()]):
                return
            for job in jobs:
                os.kill(int(job.job_id), signal.SIGTERM)  # a child that has not been reaped
            time.sleep(0.1)


class Slurm:
    def __init__(self, executor: Executor, folder: Path) -> None:
        self._submitit = submitit.SlurmExecutor(folder)
        self._submitit.update_parameters(
            job_name="histozoo",
            time=None,  # the partition's default, not submitit's five minutes
            wckey=None,
            use_srun=False,  # some releases of srun do not inherit the job's cores
            stderr_to_stdout=True,
            additional_parameters={key.replace("-", "_"): text for key, text in executor.sbatch.items()},
        )
        self._hidden = [*VARIABLES, *executor.rival_variables]
        self._submitted = self._asked = time.monotonic()
        self._absent, self._reasons = set[str](), set(_ORDINARY_WAITS)

    def submit(self, work: Callable[[Variables], Any], slot: int, n_slots: int) -> Job:
        """A job inherits neither the limits of a login node, nor those of a job that this runs in."""
        ours = [name for name in os.environ if name.startswith("SLURM_") and "SLURM_JOB_ID" in os.environ]
        hidden = [*self._hidden, *(name for name in ours if not name.startswith("SLURM_CONF"))]
        self._submitted = time.monotonic()
        try:
            with _submitting(self._submitit.folder, dict.fromkeys(hidden)):
                return self._submitit.submit(work, {})
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"Slurm refused the job. {' '.join(str(error).split())}") from None

    def ended(self, jobs: Collection[Job]) -> list[Job]:
        """Missed twice, since its answer may take a while to show. A requeued job stays listed."""
        now = time.monotonic()
        if now - self._asked < min(1 + (now - self._submitted) / 10, 30):  # squeue burdens the whole cluster
            return []
        self._asked = now
        if (queued := self._queued()) is None:
            return []
        for job in jobs:
            if (reason := queued.get(job.job_id, "")) not in self._reasons:
                self._reasons.add(reason)
                logging.getLogger("histozoo").warning("Slurm says of job %s: %s.", job.job_id, reason)
        before, self._absent = self._absent, {job.job_id for job in jobs} - queued.keys()
        return [job for job in jobs if job.job_id in before & self._absent]

    def _queued(self) -> dict[str, str] | None:
        """Why each of the user's jobs waits. None while Slurm does not answer."""
        command = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i %r"]
        unfiltered = {name: text for name, text in os.environ.items() if not name.startswith("SQUEUE_")}
        with suppress(subprocess.SubprocessError):
            listing = subprocess.check_output(command, text=True, env=unfiltered, timeout=120)
            return dict(line.partition(" ")[::2] for line in listing.splitlines())
        return None

    def cancel(self, jobs: Collection[Job]) -> None:
        if jobs:
            subprocess.run(["scancel", "--quiet", *(job.job_id for job in jobs)], check=False)


QUEUES: dict[str, Callable[[Executor, Path], Queue]] = {"local": Local, "slurm": Slurm}


def set_variables(variables: Variables) -> None:
    for name, text in variables.items():
        if text is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = text


@contextmanager
def _submitting(folder: Path, variables: Variables) -> Iterator[None]:
    """submitit's children take our environment, and our stderr, where Ctrl-C would leave their tracebacks."""
    before, stderr = {name: os.environ.get(name) for name in variables}, os.dup(2)
    try:
        set_variables(variables)
        with (folder / "submitit.log").open("a") as log:
            sys.stderr.flush()
            os.dup2(log.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        set_variables(before)
