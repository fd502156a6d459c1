import json
from typing import Any

import click

from histozoo.api.records import KINDS, NETWORK_SETTINGS
from histozoo.cli.shared import plugin_option
from histozoo.harness.options import REQUIRED, options_of
from histozoo.harness.registry import Entry, load_plugins

_FACTS = ("source", "revision", "licence", "pretraining", "needs", "adds", "recipe")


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
            shared = NETWORK_SETTINGS if plugin["options"].keys() >= set(NETWORK_SETTINGS) else ()
            own = [(key, value) for key, value in plugin["options"].items() if key not in shared]
            if options := ", ".join(
                f"{key}={value}" if isinstance(value, str | int | float) else key for key, value in own
            ):
                click.secho(f"  {'':<{width}}  options: {options}", dim=True)
        if each == "backbones":
            click.echo("  Also any timm or transformers vision model, by hub id or folder.")
            click.secho(f"  Every network takes: {', '.join(NETWORK_SETTINGS)}", dim=True)
    if registry.problems:
        click.secho("problems", bold=True)
        click.echo("\n".join(f"  {problem}" for problem in registry.problems))


def _describe(entry: Entry) -> dict[str, Any]:
    record = entry.record
    options = {
        name: None if each.default is REQUIRED else each.default for name, each in options_of(record).items()
    }
    facts = {name: value for name, value in vars(record).items() if name in _FACTS and value}
    origin = {"package": entry.package, "version": entry.version}
    return {"name": record.name, "summary": record.summary, **facts, "options": options, **origin}
