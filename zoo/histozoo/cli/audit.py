from typing import Any

import click

import histozoo
from histozoo.cli.shared import tiling_options


@click.command()
@click.argument("data", metavar="PATH")
@click.option("--group-from", metavar="REGEX", help="Reads each sample's group (patient) from its path.")
@tiling_options
@click.option("--outlines", default="", metavar="A,B", help="The names of the outlines that mark lesions.")
@click.option(
    "--mask-classes", default="", metavar="1=A,2=B", help="The class of each value in fields' masks."
)
@click.option("--out", metavar="DIR", default="histozoo-audit", show_default=True)
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a leak.")
def audit(strict: bool, **arguments: Any) -> None:
    """Look for copies, leaks, confounds and unreadable files.

    PATH is anything that run takes as --data.

    \b
      histozoo audit patches/ --group-from '(P\\d+)_'
    """
    found = histozoo.audit(**arguments)
    click.echo(found)
    if strict and found.leaks:
        raise click.exceptions.Exit(1)
