import click

import histozoo
from histozoo.cli.run import print_board


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="DIR",
    help="Where to write a site to publish. Without it, one DIR gets its own local report again.",
)
@click.option("--with-pictures", is_flag=True, help="Copy the rows' pictures, which show the data's pixels.")
@click.option("--with-paths", is_flag=True, help="Keep local folders in recipes and commands.")
def leaderboard(folders: tuple[str, ...], out: str | None, **shown: bool) -> None:
    """Check the results of earlier runs against their predictions, and build one leaderboard of them."""
    print_board(histozoo.leaderboard(*folders, out=out or (None if folders[1:] else folders[0]), **shown))
