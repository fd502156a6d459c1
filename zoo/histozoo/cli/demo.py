import logging

import click

import histozoo
from histozoo.cli.run import print_board


@click.command()
@click.option("--out", metavar="DIR", default="histozoo-demo", show_default=True)
def demo(out: str) -> None:
    """Draw synthetic patches and benchmark a few backbones on them."""
    log = logging.getLogger("histozoo")

    def is_progress(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING  # failures are told below, in the demo's own words

    log.addFilter(is_progress)
    try:
        board = histozoo.run("demo", out=out)
    finally:
        log.removeFilter(is_progress)
    offline = [failure for failure in board.failures if isinstance(failure.error, histozoo.WeightsError)]
    for backbone, reason in {failure.recipe.backbone: failure.reason for failure in offline}.items():
        click.echo(f"Left out {backbone}, whose weights need a download. {reason}\n")
    broken = [failure for failure in board.failures if failure not in offline]
    for failure in broken:
        click.echo(f"Failed: {failure}", err=True)
    print_board(board)
    if broken:
        raise click.exceptions.Exit(1)
