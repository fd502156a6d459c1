import logging
import shlex
from typing import Any

import click

import histozoo
from histozoo.api.records import BY_KIND
from histozoo.cli.shared import plugin_option


@click.group()
def plugin() -> None:
    """Start a plugin, or check one."""


@plugin.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(list(BY_KIND)), default="backbone", show_default=True)
@click.option("--out", metavar="DIR", help="The package's folder.  [default: NAME]")
def new(name: str, kind: str, out: str | None) -> None:
    """Write a small package that works as it stands, with its entry point and a test."""
    folder = histozoo.new_plugin(name, kind, out)
    click.echo(f"Wrote {folder}. Edit the .py file in it, and then:\n")
    click.echo(
        f"  pip install --editable {shlex.quote(str(folder.absolute()))}\n  histozoo plugin check {name}"
    )


@plugin.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(list(BY_KIND)), help="Where two kinds use the name.")
@click.option(
    "--data", metavar="PATH", help="In place of the synthetic cohort, for a plugin that needs its own."
)
@plugin_option
@click.option("-v", "--verbose", is_flag=True, help="Give tracebacks.")
def check(verbose: bool, **arguments: Any) -> None:
    """Hold a plugin to the contract of its kind. The exit status is 1 if it fails."""
    logging.getLogger("histozoo").setLevel(logging.DEBUG if verbose else logging.WARNING)
    click.echo(contract := histozoo.check_plugin(**arguments))
    if contract.failures:
        raise click.exceptions.Exit(1)
