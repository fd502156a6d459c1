"""One order across several tables, for the recipes that are in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from histozoo.api.errors import count
from histozoo.api.recipe import PARTS
from histozoo.data.files import digest
from histozoo.report.results import fullest
from histozoo.report.sections import Section
from histozoo.report.tables import Footnotes, Table


@dataclass(frozen=True)
class Overall:
    table: Table | None
    caption: str
    by_row: dict[str, float]


def overall(sections: Sequence[Section]) -> Overall | None:
    """A task's tables by patch and by slide are one. Of a recipe run twice, the later row counts."""
    lines = pd.DataFrame(
        {
            "task": digest(
                [own["suite"], own["protocol"], own["data"]["fingerprint"], own["split"]["fingerprint"]]
            ),
            "table": number,
            "recipe": digest(own["recipe"]),
            "name": [own["recipe"][part] for part in PARTS],
            "score": line[section.metric],
            "row": own["row"],
            "finished": own["finished"],
        }
        for number, section in enumerate(sections, start=1)
        for own, line in zip(fullest(section.results), section.lines, strict=False)
        if not section.on_leak  # the same data stands here on a sound split
        and not own["outdated"]
        and line.get(section.metric) is not None
    )
    if lines.empty or (n_tasks := lines["task"].nunique()) < 2:
        return None
    lines = lines.sort_values("finished", kind="stable").drop_duplicates(["task", "recipe"], keep="last")
    whole = lines[lines.groupby("recipe")["task"].transform("size") == n_tasks]
    if whole["recipe"].nunique() < 2:
        return Overall(None, f"There is no mean rank: fewer than two recipes ran on all {n_tasks} tasks.", {})
    whole = whole.assign(rank=whole.groupby("table")["score"].rank(ascending=False))
    whole = whole.assign(mean=whole.groupby("recipe")["rank"].transform("mean")).sort_values(
        ["mean", "recipe"]
    )
    marks, numbers = Footnotes(text for name in whole["name"] for text in name), sorted(set(whole["table"]))
    cells = []
    for _, own in whole.groupby("recipe", sort=False):
        ranks, name = dict(zip(own["table"], own["rank"], strict=True)), filter(None, own["name"].iloc[0])
        places = (f"{ranks[number]:g}" if number in ranks else "" for number in numbers)
        cells.append([" / ".join(map(marks.shorten, name)), f"{own['mean'].iloc[0]:.2f}", *places])
    caption = f"Ranks among the {len(cells)} recipes that ran on all {n_tasks} tasks. "
    if others := lines["recipe"].nunique() - len(cells):
        caption += f"{count(others, 'recipe')} lacked one, and got none. "
    caption += " ".join(
        f"{chr(64 + at)}: {sections[number - 1].described}." for at, number in enumerate(numbers, 1)
    )
    header = ["recipe", "mean rank", *(chr(65 + at) for at in range(len(numbers)))]
    table = Table(header, cells, [False] + [True] * len(header[1:]), marks.notes)
    return Overall(table, caption, dict(zip(whole["row"], whole["mean"], strict=True)))
