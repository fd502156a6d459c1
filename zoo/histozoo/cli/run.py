from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import click

import histozoo
from histozoo.api.records import SplitRule
from histozoo.cli.shared import (
    group_option,
    hardware_options,
    mask_classes_option,
    outlines_option,
    plugin_option,
    tiling_options,
    verbose_option,
)

if TYPE_CHECKING:
    from histozoo.report.board import Board


def _part(*flags: str, help: str) -> Callable[..., Any]:
    return click.option(*flags, multiple=True, metavar="NAME", help=help)


def print_board(board: Board) -> None:
    click.echo(board)
    pages = {"Pictures": board.gallery, "Leaderboard": board.page}
    click.echo("".join(f"\n{name}: {path.resolve()}" for name, path in pages.items() if path))


@click.command()
@click.argument("suite")
@click.option(
    "--data", metavar="PATH", help="Patches or slides: class folders, or a table with path and label."
)
@click.option("--pretrain-data", metavar="PATH", help="Trains the start of recipes with init=in-domain.")
@_part(
    "-b", "--backbone", help="A registered name, a hub id, or a folder of a model or of features. a+b joins."
)
@_part("--transform", help="Applied to the pixels before the backbone. a+b chains.")
@_part("--strategy", help="How the backbone is used.")
@_part("--head", help="The classifier on the features.")
@_part("--corrector", help="Applied to the patch predictions. a+b chains.")
@_part("--aggregator", help="Scores whole slides.")
@_part("--preset", help="A named recipe, such as quick or best, beside any that the other flags make.")
@click.option("--recipe", "recipes", multiple=True, metavar="FILE", help="A whole recipe, as TOML or JSON.")
@click.option(
    "--option",
    multiple=True,
    metavar="NAME:KEY=VALUE",
    help="Sets a plugin's options wherever the run uses it.",
)
@click.option(
    "--protocol", default="default", metavar="NAME", help="paper follows the suite's study exactly."
)
@click.option(
    "--split", type=click.Choice(get_args(SplitRule)), help="random ignores groups, folds and splits."
)
@group_option
@click.option("--order", default="", metavar="A,B,C", help="Ordinal classes, from low to high.")
@click.option(
    "--fractions", default="", metavar="0.1,0.5,1", help="Shares of the training groups to learn from."
)
@click.option("--train-groups", default="", metavar="3,6,12", help="The same, as numbers of groups.")
@click.option("--draws", type=int, help="How many random subsets of each size.  [default: 3]")
@tiling_options
@outlines_option
@mask_classes_option
@click.option("--data-origin", default="", metavar="A,B", help="The public sets that the data comes from.")
@click.option("--baseline/--no-baseline", default=True, help="Whether to add the colour-only row.")
@click.option("--seed", default=0, show_default=True)
@plugin_option
@hardware_options
@click.option("--out", metavar="DIR", default="histozoo-results", show_default=True)
@click.option(
    "--executor",
    metavar="NAME:KEY=VALUE",
    help="Run as jobs: local:jobs=2, or slurm:partition=P,time=2:00:00,gpus=1 with any option of sbatch.",
)
@click.option("--dry-run", is_flag=True, help="Print the rows with their time and disk, and run none.")
@verbose_option
def run(**arguments: Any) -> None:
    """Run a suite and write its leaderboard.

    Repeat a flag to form a grid. Any NAME takes options as name:key=value,key=value.

    \b
      histozoo run classify --data patches/ -b resnet50 -b lbp --head logistic --head knn:k=5
    """
    board = histozoo.run(**arguments)
    (click.echo if arguments["dry_run"] else print_board)(board)
    if board.failures:
        raise click.exceptions.Exit(1)
