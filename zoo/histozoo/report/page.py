"""Pages and figures from their templates. Every value is escaped."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from typing import Any

import jinja2

from histozoo.api.recipe import PARTS
from histozoo.report import charts, maps, remarks
from histozoo.report.lines import TITLES, machine, table_id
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
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    environment.globals.update(script=script, script_hash=script_hash, metrics=TITLES, parts=PARTS)
    environment.globals.update(charts=charts, maps=maps, forest=forest, machine=machine, table_id=table_id)
    environment.globals.update(percent=percent, show=show, show_p=show_p, remarks=remarks)
    return environment
