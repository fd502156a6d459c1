"""What an audit found, for a terminal, a spreadsheet and a browser."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from histozoo.api.errors import count
from histozoo.data.files import write_bytes, write_text
from histozoo.report.page import render
from histozoo.report.spreadsheet import write_csv
from histozoo.report.tables import Table, aligned, printable

Level = Literal["leak", "error", "warning"]
COLOURS: dict[str, str] = {"leak": "#d62839", "error": "#8546b3", "warning": "#a87400"}
PAGE, FINDINGS, SHEET = "audit.html", "findings.csv", "contact-sheet.jpg"
_IN_TERMINAL, _CLASSES_IN_TERMINAL, _ON_PAGE = 3, 12, 200


class Case(NamedTuple):
    subject: str
    """A sample's id, a group or a class."""
    other: str = ""
    detail: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [" and ".join(filter(None, self[:2])), self.detail]))


@dataclass(frozen=True)
class Finding:
    level: Level
    check: str
    text: str
    cases: Sequence[Case] = ()
    pairs: Sequence[tuple[int, int]] = ()
    """Rows of the samples, for the contact sheet."""


@dataclass(frozen=True)
class Audit:
    source: str
    facts: list[str]
    balance: Table
    findings: list[Finding]
    """The gravest first."""
    out: Path

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "leak"]

    @property
    def page(self) -> Path:
        return self.out / PAGE

    @property
    def verdict(self) -> str:
        levels = [finding.level for finding in self.findings]
        others = [count(levels.count(level), level) for level in ("error", "warning") if level in levels]
        return ", ".join([count(len(self.leaks), "leak") if self.leaks else "No leak found", *others]) + "."

    def to_pandas(self) -> pd.DataFrame:
        """A row a case, as in findings.csv."""
        rows = [
            (finding.level, finding.check, case.subject, case.other, case.detail or finding.text)
            for finding in self.findings
            for case in finding.cases or [Case("")]
        ]
        return pd.DataFrame(rows, columns=["level", "check", *Case._fields], dtype=object)

    def write(self, sheet: bytes | None) -> None:
        write_csv(self.out / FINDINGS, self.to_pandas())
        if sheet:
            write_bytes(self.out / SHEET, sheet)
        else:
            (self.out / SHEET).unlink(missing_ok=True)  # an earlier audit's
        inline = b64encode(sheet or b"").decode()
        write_text(self.page, render("audit.html", audit=self, sheet=inline, colours=COLOURS, most=_ON_PAGE))

    def __str__(self) -> str:
        header, cells, numeric, _ = self.balance
        lines = [f"Audit of {self.source}", *self.facts, ""]
        lines += aligned([header, *cells[:_CLASSES_IN_TERMINAL]], numeric, "  ")
        lines += [*_rest(cells, _CLASSES_IN_TERMINAL), ""]
        for finding in self.findings:
            cases = [str(case) for case in finding.cases if case.detail]
            lines += [f"{finding.level:<9}{finding.text}"]
            lines += [f"{'':<11}{line}" for line in (*cases[:_IN_TERMINAL], *_rest(cases, _IN_TERMINAL))]
        lines += [""] * bool(self.findings) + [self.verdict, f"Report: {self.page.resolve()}"]
        return "\n".join(map(printable, lines))

    __repr__ = __str__


def _rest(items: Sequence[object], shown: int) -> list[str]:
    return [f"and {len(items) - shown:,} more"] * (len(items) > shown)
