"""Run work as jobs, a bounded number at once. A job that dies is tried again a bounded number of times."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from submitit.core.utils import FailedJobError

from histozoo.api.errors import count
from histozoo.engine.work import progress
from histozoo.harness.cluster.executor import Executor
from histozoo.harness.cluster.order import Answer, Order, Work, WrongNode, serve
from histozoo.harness.cluster.queues import QUEUES, Job

log = logging.getLogger("histozoo")


class Pool:
    def __init__(self, executor: Executor, order: Order) -> None:
        self.executor, self.order = executor, order
        self._queue = QUEUES[executor.name](executor, order.folder)
        self._said: set[str] = set()

    def one(self, title: str, work: Work) -> Any:
        """It has all the cores of a local run, and is heard in full."""
        ((_, value),) = self.map(title, [work], alone=True)
        if isinstance(value, Exception):
            raise value
        return value

    def map[W: Work](
        self,
        title: str,
        works: Sequence[W],
        split: Callable[[W], list[W]] = lambda work: [work],
        alone: bool = False,
    ) -> list[tuple[W, Any]]:
        """Each with its value, or with the exception that says why its last job gave none.

        Work is `split` for its last try. Bad input or a full disk is raised, and cancels the rest.
        """
        n_slots, heard = (1, logging.INFO) if alone else (self.executor.jobs, logging.WARNING)
        most = 1 + self.executor.retries
        waiting, done = deque((work, 1) for work in works), list[tuple[W, Any]]()
        running: dict[Job, tuple[W, int, int]] = {}
        try:
            with progress(title, len(works), "jobs") as bar:
                while waiting or running:
                    while waiting and len(running) < n_slots:
                        slot = min(set(range(len(running) + 1)) - {slot for *_, slot in running.values()})
                        work, tries = waiting.popleft()
                        job = self._queue.submit(partial(serve, self.order, work), slot, n_slots)
                        running[job] = work, tries, slot
                        log.debug("%s: job %s, whose log is %s.", title, job.job_id, job.paths.stdout)
                    job = self._next_to_end(list(running))
                    work, tries, _ = running.pop(job)
                    value = self._value(job, tries, heard)
                    if isinstance(value, Exception) and tries < most:
                        log.warning("%s It is tried again.", value)
                        again = split(work) if tries + 1 == most else [work]
                        waiting += [(each, tries + 1) for each in again]
                    else:
                        done.append((work, value))
                    bar.total = len(done) + len(waiting) + len(running)
                    bar.update(len(done) - bar.n)
        finally:
            self._queue.cancel(running)
        return done

    def _next_to_end(self, jobs: list[Job]) -> Job:
        began = time.monotonic()
        while True:
            with suppress(OSError):
                self.order.folder.touch()  # or NFS goes on reporting that an answer is not there
            answered = [job for job in jobs if job.paths.result_pickle.exists()]
            for job in answered or self._queue.ended(jobs):
                return job
            time.sleep(min(0.05 + (time.monotonic() - began) / 100, 5))

    def _value(self, job: Job, tries: int, heard: int) -> Any:
        answer: Answer | None = None
        if job.paths.result_pickle.exists():
            with suppress(FailedJobError):
                answer = job.result()
        if answer is None:
            died = f"Job {job.job_id} died" + f", as had {count(tries - 1, 'job')} before it" * (tries > 1)
            if not job.paths.stdout.exists():
                return ChildProcessError(
                    f"{died}, and left no log. Can the nodes write to {job.paths.folder}?"
                )
            return ChildProcessError(f"{died}. Its log is {job.paths.stdout}.")
        for level, text in answer.said:
            if level >= heard and text not in self._said:
                self._said.add(text)
                log.log(level, "%s", text)
        if isinstance(answer.value, Exception) and not isinstance(answer.value, WrongNode):
            raise answer.value
        return answer.value
