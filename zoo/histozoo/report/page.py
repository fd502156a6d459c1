"""The leaderboard as one HTML file that loads nothing from anywhere."""

from collections.abc import Sequence

import jinja2

from histozoo.report import curves
from histozoo.report.sections import METRICS, ORDINAL, Section, machine, show


def page(sections: Sequence[Section], unfinished: Sequence[str] = ()) -> str:
    loader = jinja2.PackageLoader("histozoo.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("page.html.jinja")
    helpers = {"metrics": METRICS | ORDINAL, "machine": machine, "show": show, "curves": curves}
    return template.render(sections=sections, unfinished=unfinished, **helpers)
