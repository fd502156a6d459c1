import click

import histozoo
from histozoo.cli.run import print_board


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Where to write it. With one DIR, that is the default.")
def leaderboard(folders: tuple[str, ...], out: str | None) -> None:
    """Build one leaderboard from the results of earlier runs."""
    print_board(histozoo.leaderboard(*folders, out=out or (None if folders[1:] else folders[0])))
