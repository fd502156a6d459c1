"""Pages and figures from their templates. Every value is escaped."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from typing import Any

import jinja2

from histozoo.api.recipe import PARTS
from histozoo.report import charts, maps
from histozoo.report.lines import BINARY, METRICS, ORDINAL, OTHERS, machine, table_id
from histozoo.report.tables import percent, show, show_p
from histozoo.report.tradeoff import forest


def render(name: str, **values: Any) -> str:
    return _environment().get_template(f"{name}.jinja").render(**values)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("histozoo.report", "pages")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    script = loader.get_source(environment, "tables.js")[0]
    environment.globals |= {
        "script": script,
        "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
    }
    environment.globals |= {
        "metrics": METRICS | ORDINAL | BINARY | OTHERS,
        "parts": PARTS,
        "charts": charts,
        "maps": maps,
    }
    environment.globals |= {
        function.__name__: function for function in (forest, machine, percent, show, show_p, table_id)
    }
    return environment
