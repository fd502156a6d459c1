"""Tables for a paper. They need the booktabs and graphicx packages."""

import re
from collections.abc import Iterator, Sequence

from histozoo.report.lines import table_id
from histozoo.report.overall import Overall
from histozoo.report.sections import Section
from histozoo.report.tables import Table, printable

_SPELT = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar"}
_SPELT |= {"<": "textless", ">": "textgreater", "±": "textpm", "µ": "textmu"}


def latex(sections: Sequence[Section], across: Overall | None) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    if across and across.table:
        lines += _table(across.table, across.caption, "mean-rank")
    for section in (section for section in sections if not section.is_outdated):
        name = table_id(section.results[0])
        caption = " ".join([f"{section.title}.", *section.facts[:-1], *section.key])
        lines += _table(section.for_paper, caption, name)
        more = filter(None, [*(each.table() for each in section.efficiency), section.corrections])
        for at, table in enumerate(more, 1):
            lines += _table(table, f"{section.task}. Marks and errors are as above.", f"{name}-{at}")
    return "\n".join(lines) + "\n"


def _table(table: Table, caption: str, label: str) -> Iterator[str]:
    header, *rows = (" & ".join(map(_literal, row)) + r" \\" for row in (table.header, *table.cells))
    yield from ("", r"\begin{table}", r"\centering\small")
    yield rf"\caption{{{_literal(' '.join([caption, *table.footnotes]))}}}\label{{tab:{label}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"  # only one that is too wide
    yield rf"\begin{{tabular}}{{{''.join('r' if own else 'l' for own in table.numeric)}}}"
    yield from (r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}")


def _literal(text: str) -> str:
    def spelt(match: re.Match[str]) -> str:
        if match[0] in _SPELT:
            return rf"\{_SPELT[match[0]]}{{}}"
        # A bracket or star that began a line would belong to the break before it, and two hyphens would join.
        return f"{{{match[0]}}}" if match[0] in "[]*-" else f"\\{match[0]}"

    return re.sub(rf"[{re.escape(''.join(_SPELT))}&%$#_{{}}\[\]*]|-(?=-)", spelt, printable(text))
