import shlex

import click

import histozoo
from histozoo.cli.shared import plugin_option


@click.command()
@click.argument("dataset")
@click.option("--out", metavar="DIR", help="Another folder than the one that `run` looks in.")
@plugin_option
def fetch(dataset: str, out: str | None, plugin: tuple[str, ...]) -> None:
    """Show a public set's licence, and download, check and unpack it. HISTOZOO_DATA moves all sets."""
    folder = histozoo.fetch(dataset, out, plugin=plugin)
    words = ["histozoo", "run", dataset, *(word for each in plugin for word in ("--plugin", each))]
    click.echo(f"Ready: {shlex.join(words if out is None else [*words, '--data', str(folder)])}")
