"""What `--dry-run` returns and prints."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from histozoo.api.errors import count
from histozoo.api.recipe import PARTS, Recipe
from histozoo.report.board import Failure
from histozoo.report.tables import Footnotes, aligned, printable


@dataclass(frozen=True)
class Cost:
    row: str
    recipe: Recipe
    seconds: float = 0
    bytes: int = 0
    """That stay: results, models and cached features."""
    passing_bytes: int = 0
    """Of checkpoints, which go when the row is saved."""
    epochs: int | None = None
    finished: bool = False
    fraction: float = 1.0


@dataclass(frozen=True, repr=False)
class Forecast:
    facts: Sequence[str]
    costs: Sequence[Cost]
    failures: Sequence[Failure]

    def to_pandas(self) -> pd.DataFrame:
        lines = [{"row": cost.row, **cost.recipe.parts, **vars(cost)} for cost in self.costs]
        return pd.DataFrame(lines).drop(columns="recipe", errors="ignore")

    def __repr__(self) -> str:
        recipes = [cost.recipe.parts | {"fraction": f"{cost.fraction:g}"} for cost in self.costs]
        parts = [part for part in PARTS if any(recipe[part] for recipe in recipes)]
        marks = Footnotes(text for recipe in recipes for text in recipe.values())
        parts += ["fraction"] * any(cost.fraction < 1 for cost in self.costs)
        cells = [
            [marks.shorten(recipe[part]) for part in parts]
            + (["", "finished", ""] if cost.finished else [str(cost.epochs or ""), *_amounts(cost)])
            for cost, recipe in zip(self.costs, recipes, strict=True)
        ]
        table = aligned([[*parts, "epochs", "time", "disk"], *cells], [False] * len(parts) + [True] * 3, "  ")
        todo = [cost for cost in self.costs if not cost.finished]
        total = Cost("", Recipe(), sum(cost.seconds for cost in todo), sum(cost.bytes for cost in todo))
        passing = max((cost.passing_bytes for cost in todo), default=0)
        summary = "{} to run: about {} and {}".format(count(len(todo), "row"), *_amounts(total))
        summary += f", with up to {_size(passing)} of checkpoints on the way." if passing else "."
        caveat = (
            "Timed on a few images. Early stopping can shorten training, and fitting heads is not counted."
        )
        lines = [*self.facts, "", *table, "", *marks.notes, summary, *[caveat] * bool(todo)]
        return "\n".join(map(printable, lines))


def _amounts(cost: Cost) -> tuple[str, str]:
    units = (("days", 86400), ("h", 3600), ("min", 60))
    name, unit = next((each for each in units if cost.seconds >= 2 * each[1]), ("s", 1))
    return f"{cost.seconds / unit:,.0f} {name}", _size(cost.bytes)


def _size(n_bytes: int) -> str:
    return (
        f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.{0 if n_bytes > 1e7 else 1}f} MB"
    )
