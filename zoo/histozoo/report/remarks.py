"""The sentences under a table: its rows' notes, and what its errors and marks mean."""

import re
from collections.abc import Mapping, Sequence

from histozoo.api.errors import some
from histozoo.data.files import digest
from histozoo.report.efficiency import Curves, has_draws
from histozoo.report.results import Result
from histozoo.report.significance import MARKS, TESTS, Tested


def notes(results: Sequence[Result]) -> list[str]:
    found = ["The data is synthetic: these scores say nothing about tissue."] * results[0]["data"][
        "synthetic"
    ]
    for result in results:
        found += [*result["data"]["notes"], *result["split"]["notes"], *result["notes"]]
        if start := result.get("start"):
            found.append(
                f"The in-domain start of {result['recipe']['backbone']} learnt from {start['n_train']:,} "
                f"patches of {start['data']}. Its {start['seconds']:,.0f} s are in no row's time."
            )
    rows: dict[str, list[str]] = {}
    for note in dict.fromkeys(found + _repeats(results)):  # rows with the same note share a line
        own = re.fullmatch(r"Row (\w+): (.*)", note)
        rows.setdefault(own[2] if own else note, []).extend([own[1]] if own else [])
    return [f"Row{'s' * bool(ids[1:])} {some(ids, 8)}: {note}" if ids else note for note, ids in rows.items()]


def _repeats(results: Sequence[Result]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for result in sorted(results, key=lambda result: result["finished"]):
        same = [result[name] for name in ("recipe", "precision", "seed", "fraction")]
        alike.setdefault(digest([same, result.get("draws", 1)]), []).append(result["row"])
    return [
        f"Row {newest} repeats the recipe of {', '.join(older)}, later and with other code or weights."
        for *older, newest in alike.values()
        if older
    ]


def on_errors(results: Sequence[Result], efficiency: Sequence[Curves]) -> list[str]:
    legend = []
    if efficiency:
        legend.append(f"In brackets: how many {efficiency[0].group_word} train.")
        if any("val" in by_split for result in results for by_split in result["scores"].values()):
            legend[-1] += " The val split is labelled too, and is not counted."
    if has_draws(results):
        draws = " or ".join(map(str, sorted({result.get("draws", 1) for result in results} - {1})))
        spread = ", ± their standard deviation" * bool(efficiency)
        legend.append(f"Below 100%, a score is the mean of {draws} random subsets{spread}.")
    elif any(point.error for each in efficiency for own in each.points.values() for point in own):
        legend.append("± is one standard error, from the test cases.")
    return legend


def on_correction(results: Sequence[Result]) -> list[str]:
    tested = [result["scores"].get("patch", {}).get("test", {}) for result in results]
    legend = []
    if any("mended" in scores for scores in tested):
        legend.append("Mended: test patches that correction made right. Broken: those that it made wrong.")
    if "macro_f1_trained" in tested[0] and "untrained" in results[0]["data"]:
        untrained = results[0]["data"]["untrained"]
        present = {name for name, own in tested[0]["per_class"].items() if own["n"]}
        legend.append(
            f'Macro F1 is over all {len(present)} classes. "Trained" is over the '
            f"{len(present - set(untrained))} without {some(untrained)}, which only a corrector can give."
        )
    return legend


def on_tests(named: Sequence[tuple[str, Result]], tests: Mapping[str, Tested]) -> list[str]:
    pairs = [(result, tests[result["row"]]) for _, result in named if result["row"] in tests]
    if not (pairs := [(result, tested) for result, tested in pairs if tested.against]):
        return []
    needs = "That needs two classes, each twice, five groups, and an AUC other than exactly 0, 0.5 or 1."
    if not any(tested.p for _, tested in pairs):
        return [f"No row is tested against another. {needs}"]
    against = {tested.against for _, tested in pairs}
    references = list({name for name, result in named if result["row"] in against})
    reference = "the most alike in-domain row" if references[1:] else references[0]
    levels = ", ".join(f"{mark} p < {level:g}" for mark, level in reversed(MARKS.items()))
    how = "; ".join(f"{level} AUC by {TESTS[test]}" for level, test in pairs[0][0]["tests"].items())
    legend = [f"{levels}, against {reference} on as much data ({how}), not corrected for their number."]
    places = {
        (level, split) for result, _ in pairs for level, own in result["scores"].items() for split in own
    }
    if untested := sorted(
        where for where in places if where[1] != "val" and not any(where in tested.p for _, tested in pairs)
    ):
        legend.append(f"Not tested: {some(f'{split} by {level}' for level, split in untested)}. {needs}")
    return legend
