from typing import Any

import click

import histozoo
from histozoo.cli.shared import hardware_options, plugin_option, tiling_options, verbose_option


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "-b",
    "--backbone",
    required=True,
    multiple=True,
    metavar="NAME",
    help="A name, hub id or folder. a+b concatenates.",
)
@click.option(
    "--transform", multiple=True, metavar="NAME", help="Applied to the pixels first, such as macenko."
)
@tiling_options
@plugin_option
@hardware_options
@click.option("--out", metavar="DIR", default="histozoo-features", show_default=True)
@verbose_option
def embed(**arguments: Any) -> None:
    """Write the features of slides or patch folders, one HDF5 file each.

    An INPUT is a slide, a folder or table of slides, or a folder or table of patches.

    \b
      histozoo embed slides/ -b resnet50 --mpp 0.5 --patch-px 224 --out features
    """
    outcomes = histozoo.embed(**arguments)
    for outcome in outcomes:
        click.echo(outcome, err=outcome.status == "failed")
    if any(outcome.status == "failed" for outcome in outcomes):
        raise click.exceptions.Exit(1)
