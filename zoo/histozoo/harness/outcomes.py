"""What became of each input of `embed` or `predict`. One that fails costs no other."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from histozoo.api.errors import InputError, count, describe, some
from histozoo.data.files import is_disk_full
from histozoo.harness.inputs import Input
from histozoo.report.tables import printable

log = logging.getLogger("histozoo")


@dataclass(frozen=True)
class Outcome:
    input: str
    status: Literal["done", "already done", "no tissue", "failed"]
    file: Path | None = None
    n_patches: int = 0
    note: str = ""

    def __str__(self) -> str:
        saved = f", {count(self.n_patches, 'patch', 'patches')} in {self.file}" if self.file else ""
        stop = ":" if self.status == "failed" else "."
        return printable(f"{self.input}: {self.status}{saved}{stop} {self.note}")


def attempt_each(work: Callable[[Input], Outcome], inputs: Sequence[Input]) -> list[Outcome]:
    outcomes = []
    for given in inputs:
        try:
            outcomes.append(work(given))
        except Exception as error:
            if is_disk_full(error):  # no later input would fare better
                raise
            log.debug("%s failed.", given.name, exc_info=error)
            reason = describe(error).removeprefix(f"{given.path}: ").rstrip(".")
            outcomes.append(Outcome(given.name, "failed", note=f"{reason}."))
        log.info("%s: %s.", given.name, outcomes[-1].status)
    if all(each.status == "failed" for each in outcomes):
        raise InputError(some((f"{each.input}: {each.note}" for each in outcomes), 20, "\n"))
    return outcomes
