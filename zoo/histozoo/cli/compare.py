import click

import histozoo


@click.command()
@click.argument("first", metavar="ROW")
@click.argument("second", metavar="ROW")
@click.option("--folds", default="", metavar="3,4", help="Compare on these folds alone.")
def compare(first: str, second: str, folds: str) -> None:
    """Test the difference between two rows. Each ROW is a folder such as OUT/results/3f2a9c01d4e7."""
    click.echo(histozoo.compare(first, second, folds))
