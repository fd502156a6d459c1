"""More views of a table's rows: each recipe across its corrections, F1 by class, and scores by site."""

from collections.abc import Sequence

from histozoo.api.recipe import PARTS
from histozoo.data.columns import natural_key
from histozoo.data.files import digest
from histozoo.report.lines import site_scores
from histozoo.report.results import Result, ranking_score
from histozoo.report.tables import Footnotes, Table, show


def by_recipe(rows: Sequence[Result], marks: Footnotes) -> dict[str, dict[str, Result]]:
    """By what comes before the corrector and then by that. A later run counts."""
    parts = [part for part in PARTS if part != "corrector"]
    parts = [part for part in parts if len({each["recipe"][part] for each in rows}) > 1] or ["backbone"]
    alike: dict[str, list[Result]] = {}
    for result in rows:
        alike.setdefault(digest([result["recipe"] | {"corrector": ""}, result["seed"]]), []).append(result)
    found: dict[str, dict[str, Result]] = {}
    for own in alike.values():
        name = " / ".join(marks.shorten(text) for part in parts if (text := own[0]["recipe"][part]))
        ordered = sorted(own, key=lambda each: (each["recipe"]["corrector"], each["finished"]))
        found[f"{name} ({own[0]['row']})" if name in found else name] = {
            marks.shorten(each["recipe"]["corrector"]): each for each in ordered
        }
    return found


def corrections(recipes: dict[str, dict[str, Result]], title: str) -> Table | None:
    names = sorted({name for own in recipes.values() for name in own})
    if not any(names):
        return None

    def cell(result: Result | None) -> str:
        if not result:
            return ""
        patches = result["scores"].get("patch", {}).get("test", {})
        counts = f" (+{patches['mended']:,.0f} -{patches['broken']:,.0f})" if "mended" in patches else ""
        return show(ranking_score(result)) + counts

    cells = [[recipe, *(cell(own.get(name)) for name in names)] for recipe, own in recipes.items()]
    header = [f"{title} (+mended -broken)", *(name or "uncorrected" for name in names)]
    return Table(header, cells, [False] * len(header), [])


def by_site(named: Sequence[tuple[str, Result]], title: str) -> Table | None:
    """With many sites, each row's page has them."""
    rows = [(name, site_scores(result)) for name, result in named]
    if not 1 < len(sites := sorted({site for _, own in rows for site in own}, key=natural_key)) <= 12:
        return None
    cells = [[name, *(show(own.get(site)) for site in sites)] for name, own in rows]
    return Table([f"{title} by site", *sites], cells, [False] + [True] * len(sites), [])


def f1_by_class(recipes: dict[str, dict[str, Result]]) -> Table | None:
    rows = [
        ([recipe, corrector], scores["per_class"])
        for recipe, own in recipes.items()
        for corrector, result in own.items()
        if (scores := result["scores"][result["level"]].get("test"))
    ]
    if not rows:
        return None
    classes = [name for name in sorted(rows[0][1], key=natural_key) if rows[0][1][name]["n"]]
    named = 1 + any(names[1] for names, _ in rows)
    cells = [[*names[:named], *(show(own[each]["f1"]) for each in classes)] for names, own in rows]
    return Table(
        ["F1 by class", "corrector"][:named] + classes, cells, [False] * named + [True] * len(classes), []
    )
