"""Tables for a terminal and for Markdown."""

import re
from collections.abc import Sequence

from histozoo.report.sections import Section


def terminal(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        header, cells, numeric = section.table()
        lines = [section.title, *section.facts, "", *_aligned([header, *cells], numeric, "  "), ""]
        blocks.append("\n".join(map(_printable, [*lines, *section.notes, section.timing])))
    return "\n\n".join(blocks)


def markdown(sections: Sequence[Section]) -> str:
    lines = ["# Leaderboard"]
    for section in sections:
        header, cells, numeric = section.table()
        rule = ["--:" if is_number else ":--" for is_number in numeric]
        table = _aligned([header, rule, *([_literal(cell) for cell in row] for row in cells)], numeric, " | ")
        lines += ["", f"## {_literal(section.title)}", "", _literal(" ".join(section.facts)), ""]
        lines += [*(f"| {line} |" for line in table), ""]
        lines += [f"- {_literal(note)}" for note in (*section.notes, section.timing)]
    return "\n".join(lines) + "\n"


def _aligned(rows: list[list[str]], numeric: list[bool], between: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'>' if is_number else '<'}{width}" for is_number, width in zip(numeric, widths, strict=True)]
    return [between.join(map(format, row, specs)) for row in rows]


def _printable(text: str) -> str:
    """Control characters in a name could break the line, or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).rstrip()


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _printable(text))
