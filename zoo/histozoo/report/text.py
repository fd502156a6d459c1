"""Tables for a terminal and for Markdown."""

from collections.abc import Sequence

from histozoo.report.overall import Overall
from histozoo.report.sections import Section
from histozoo.report.tables import Table, aligned, literal, printable


def terminal(sections: Sequence[Section], across: Overall | None) -> str:
    def lines_of(table: Table) -> list[str]:
        return [*aligned([table.header, *table.cells], table.numeric, "  "), "", *table.footnotes]

    blocks = []
    for section in sections:
        more = list(filter(None, [section.corrections, section.by_site, section.by_class]))
        lines = [
            section.title,
            *section.facts,
            "",
            *lines_of(section.table),
            *(line for each in section.efficiency for line in ["", *lines_of(each.table())[:-1]]),
            *[""] * bool(section.efficiency),
            *[""] * bool(more and section.table.footnotes),
            *(line for each in more for line in lines_of(each)),
            *section.legend,
            *section.notes,
            section.timing,
        ]
        if section.published:
            lines += ["", section.published[0], *lines_of(section.published[1])[:-1]]
        blocks.append("\n".join(map(printable, lines)))
    if across:
        blocks.append(
            "\n".join(map(printable, [*(lines_of(across.table) if across.table else []), across.caption]))
        )
    return "\n\n".join(blocks)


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
