from typing import Any

import click

import histozoo
from histozoo.cli.shared import group_option, mask_classes_option, outlines_option, tiling_options


@click.command()
@click.argument("data", metavar="PATH")
@click.option("-b", "--backbone", metavar="DIR", help="Stored features, in place of the pixels.")
@group_option
@tiling_options
@outlines_option
@mask_classes_option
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
