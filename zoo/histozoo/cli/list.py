import json
from typing import Any

import click

from histozoo.api.records import KINDS, NETWORK_SETTINGS, TRUST
from histozoo.cli.shared import plugin_option
from histozoo.harness.options import REQUIRED, options_of
from histozoo.harness.registry import Entry, load_plugins

_FACTS = {"source", "revision", "licence", "pretraining", "needs", "adds", "recipe"}
_FACTS |= {"width", "gated", "remote_code", "architecture", "timm_args", "model_type", "stored"}
_TRIED = {True: "run with its real weights", False: "not yet run with its real weights"}


@click.command("list")
@click.argument("kind", required=False, type=click.Choice(list(KINDS)))
@click.option("--json", "as_json", is_flag=True, help="For scripts.")
@plugin_option
def list_plugins(kind: str | None, as_json: bool, **more: Any) -> None:
    """Show the plugins, their options, and any that are broken."""
    registry = load_plugins(more["plugin"])
    listing = {
        each: list(map(_describe, registry.of_kind(KINDS[each]))) for each in ([kind] if kind else KINDS)
    }
    if as_json:
        click.echo(json.dumps({**listing, "problems": registry.problems}, indent=1, default=str))
        return
    width = max((len(plugin["name"]) for plugins in listing.values() for plugin in plugins), default=0)
    for each, plugins in listing.items():
        click.secho(each if plugins else f"{each}: none installed", bold=True)
        for plugin in plugins:
            origin = "" if plugin["package"] == "histozoo" else f" [{plugin['package']}]"
            click.echo(f"  {plugin['name']:<{width}}  {plugin['summary']}{origin}".rstrip())
            if remarks := _remarks(plugin):
                click.secho(f"  {'':<{width}}  {remarks}", dim=True)
            shared = NETWORK_SETTINGS if plugin["options"].keys() >= set(NETWORK_SETTINGS) else ()
            own = [(key, value) for key, value in plugin["options"].items() if key not in (*shared, TRUST)]
            if options := ", ".join(
                f"{key}={value}" if isinstance(value, str | int | float) else key for key, value in own
            ):
                click.secho(f"  {'':<{width}}  options: {options}", dim=True)
        if each == "backbones":
            click.echo(
                "  Also any timm or transformers vision model, by hub id or folder, and HDF5 features."
            )
            click.secho(f"  Every network takes: {', '.join(NETWORK_SETTINGS)}", dim=True)
            click.secho(f"  A model's own code runs only with {TRUST}=true.", dim=True)
    if registry.problems:
        click.secho("problems", bold=True)
        click.echo("\n".join(f"  {problem}" for problem in registry.problems))


def _remarks(plugin: dict[str, Any]) -> str:
    remarks = [
        "width" in plugin and f"{plugin['width']} wide",
        plugin.get("licence"),
        "gated" in plugin and "gated",
        "remote_code" in plugin and "model_type" not in plugin and f"needs {TRUST}=true",
        "weights_tried" in plugin and _TRIED[plugin["weights_tried"]],
    ]
    return "; ".join(str(each) for each in remarks if each)


def _describe(entry: Entry) -> dict[str, Any]:
    record = entry.record
    options = {
        name: None if each.default is REQUIRED else each.default for name, each in options_of(record).items()
    }
    facts = {name: value for name, value in vars(record).items() if name in _FACTS and value}
    if (tried := vars(record).get("weights_tried")) is not None:
        facts["weights_tried"] = tried
    origin = {"package": entry.package, "version": entry.version}
    return {"name": record.name, "summary": record.summary, **facts, "options": options, **origin}
