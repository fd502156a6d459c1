from typing import Any

import click

import histozoo
from histozoo.cli.shared import hardware_options, plugin_option, tiling_options, verbose_option


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@tiling_options
@plugin_option
@click.option("--trust-remote-code", is_flag=True, help="Let the code that came with its backbone run.")
@hardware_options
@click.option("--out", metavar="DIR", default="histozoo-predictions", show_default=True)
@verbose_option
def predict(**arguments: Any) -> None:
    """Apply a saved model: a table of predictions, heat maps, and outlines for QuPath.

    An INPUT is a patch, a field or a slide, or a folder or table of those. They are cut as the model's own
    data was, unless flags say otherwise. A model of stored features takes HDF5 files.

    \b
      histozoo predict model slides/ --out predictions
    """
    click.echo(predicted := histozoo.predict(**arguments))
    for failure in predicted.failures:
        click.echo(failure, err=True)
    if predicted.failures:
        raise click.exceptions.Exit(1)
