import click

import histozoo


@click.command()
@click.argument("first", metavar="ROW")
@click.argument("second", metavar="ROW")
@click.option("--folds", default="", metavar="3,4", help="Compare on these folds alone.")
def compare(first: str, second: str, folds: str) -> None:
    """Test the difference between two rows. Each ROW is its id, or its folder OUT/results/ID."""
    click.echo(histozoo.compare(first, second, folds))
