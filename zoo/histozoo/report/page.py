"""The leaderboard as one HTML file that loads nothing from anywhere, and the page of its pictures."""

from collections.abc import Sequence
from typing import Any

import jinja2

from histozoo.api.recipe import PARTS
from histozoo.report import charts, maps
from histozoo.report.lines import METRICS, ORDINAL, machine
from histozoo.report.sections import Section
from histozoo.report.tables import percent, show


def page(name: str, sections: Sequence[Section], **values: Any) -> str:
    loader = jinja2.PackageLoader("histozoo.report", "pages")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    helpers = {
        "metrics": METRICS | ORDINAL,
        "machine": machine,
        "show": show,
        "percent": percent,
        "charts": charts,
        "maps": maps,
        "parts": PARTS,
    }
    return environment.get_template(f"{name}.html.jinja").render(sections=sections, **values, **helpers)
