"""Tables for a terminal and for Markdown."""

from collections.abc import Sequence

from histozoo.report.overall import Overall
from histozoo.report.sections import Section
from histozoo.report.tables import Table, aligned, literal, printable


def terminal(sections: Sequence[Section], across: Overall | None) -> str:
    def lines_of(table: Table) -> list[str]:
        return aligned([table.header, *table.cells], table.numeric, "  ")

    blocks: list[Sequence[str]] = []
    for section in sections:
        curves = [each.table() for each in section.efficiency]
        more = filter(None, [*curves, section.corrections, section.by_site, section.by_class])
        blocks += [[section.title, *section.facts], lines_of(section.table), section.table.footnotes]
        blocks += [*map(lines_of, more), [*section.legend, *section.notes, section.timing]]
        if section.published:
            blocks.append([section.published[0], *lines_of(section.published[1])])
    if across:
        blocks += [lines_of(across.table), across.table.footnotes] if across.table else []
        blocks.append([across.caption])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def markdown(sections: Sequence[Section], across: Overall | None, unfinished: Sequence[str] = ()) -> str:
    def lines_of(table: Table) -> list[str]:
        rule = ["--:" if is_number else ":--" for is_number in table.numeric]
        header, *cells = ([literal(cell) for cell in row] for row in (table.header, *table.cells))
        return [f"| {line} |" for line in aligned([header, rule, *cells], table.numeric, " | ")]

    lines = ["# Leaderboard"]
    if across and across.table:
        lines += ["", "## Mean rank", "", *lines_of(across.table)]
    if across:
        lines += ["", literal(" ".join([across.caption, *(across.table.footnotes if across.table else [])]))]
    for section in sections:
        table = section.table
        lines += ["", f"## {literal(section.title)}", "", literal(" ".join(section.facts)), ""]
        curves = [each.table() for each in section.efficiency]
        for shown in filter(None, [*curves, section.corrections, table, section.by_site, section.by_class]):
            lines += [*lines_of(shown), ""]
        lines += [
            f"- {literal(note)}"
            for note in (*table.footnotes, *section.legend, *section.notes, section.timing)
        ]
        if section.published:
            lines += ["", literal(section.published[0]), "", *lines_of(section.published[1])]
    if unfinished:
        lines += ["", "## Rows that did not run", "", *(f"- {literal(text)}" for text in unfinished)]
    return "\n".join(lines) + "\n"
