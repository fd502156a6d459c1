"""The leaderboard as one HTML file that loads nothing from anywhere."""

from collections.abc import Sequence

import jinja2

from histozoo.report.sections import METRICS, Section, machine, show


def page(sections: Sequence[Section]) -> str:
    loader = jinja2.PackageLoader("histozoo.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("page.html.jinja")
    return template.render(sections=sections, metrics=METRICS, machine=machine, show=show)
