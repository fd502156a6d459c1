"""The sentences under a table: its rows' notes, and what its errors and marks mean."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from histozoo.api.errors import count, some
from histozoo.data.files import digest
from histozoo.report.efficiency import Curves, has_draws
from histozoo.report.results import Result, is_leaky, ranking_score
from histozoo.report.significance import MARKS, TESTS, Tested
from histozoo.scoring.paired import LEAST_CLUSTERS

_OUTDATED = {
    "code": "Row {row}: a later row repeats its recipe, with other code or weights.",
    "data": "{data[name]} or its files have changed since these rows ran. Another table has the later run.",
}


def notes(results: Sequence[Result]) -> list[str]:
    is_synthetic = results[0]["data"]["synthetic"]
    found = ["The data is synthetic: these scores say nothing about tissue."] * is_synthetic
    for result in results:
        found += [*result["data"]["notes"], *result["split"]["notes"], *result["notes"]]
        if result["outdated"]:
            found.append(_OUTDATED[result["outdated"]].format(**result))
        if start := result.get("start"):
            found.append(
                f"The in-domain start of {result['recipe']['backbone']} learnt from {start['n_train']:,} "
                f"patches of {start['data']}. Its {start['seconds']:,.0f} s are in no row's time."
            )
    rows: dict[str, list[str]] = {}
    for note in dict.fromkeys(found):  # rows with the same note share a line
        own = re.fullmatch(r"Row (\w+): (.*)", note)
        rows.setdefault(own[2] if own else note, []).extend([own[1]] if own else [])
    return [f"Row{'s' * bool(ids[1:])} {some(ids, 8)}: {note}" if ids else note for note, ids in rows.items()]


def on_errors(results: Sequence[Result], efficiency: Sequence[Curves]) -> list[str]:
    legend = []
    if efficiency:
        legend.append(f"In brackets: how many {efficiency[0].group_word} train, on average over any folds.")
        if any("val" in by_split for result in results for by_split in result["scores"].values()):
            legend[-1] += " The val split is labelled too, and is not counted."
    if has_draws(results):
        draws = " or ".join(map(str, sorted({result.get("draws", 1) for result in results} - {1})))
        spread = ", ± their standard deviation" * bool(efficiency)
        legend.append(f"Below 100%, a score is the mean of {draws} random subsets{spread}.")
    elif any(point.error for each in efficiency for own in each.points.values() for point in own):
        legend.append("± is one standard error, from the test cases.")
    return legend


def on_leak(own: Sequence[Result], everyone: Sequence[Result]) -> list[str]:
    """What a leaky split adds, where the board has the same recipes on a sound one. `own` is one table."""

    def key(result: Result) -> str:
        same = [result[name] for name in ("suite", "protocol", "level", "recipe", "fraction")]
        return digest([same, result["data"]["fingerprint"]])

    if not is_leaky(own[0]):
        return []
    sound = {key(result): ranking_score(result) for result in everyone if not is_leaky(result)}
    pairs = [
        (high, low)
        for each in own
        if (high := ranking_score(each)) and (low := sound.get(key(each))) is not None
    ]
    if not pairs:
        return []
    gap = sum(high - low for high, low in pairs) / len(pairs)
    way, (high, low) = "lower" if gap >= 0 else "higher", pairs[0]
    return [
        f"With each group kept whole, the same recipes score {abs(gap):.3f} {way} on average. "
        f"The best of them here goes from {high:.3f} to {low:.3f}."
    ]


def left_out(result: Result) -> str:
    by_split = result["scores"][result["level"]]
    number, unit = next(
        (own["left_out"] for split, own in sorted(by_split.items(), reverse=True) if "left_out" in own),
        (0, "case"),
    )
    return f"leaving out each of {count(number, unit, 'patches' * (unit == 'patch'))} in turn"


def on_uncertainty(results: Sequence[Result], lines: Sequence[Mapping[str, Any]]) -> list[str]:
    if not any(f"{results[0]['metric']}_low" in line for line in lines):
        return ["There are too few groups, or too few with each class, for intervals and tests."]
    is_few = results[0]["scores"][results[0]["level"]]["test"]["left_out"][0] < LEAST_CLUSTERS
    legend = [f"Intervals come from {left_out(results[0])}." + " With so few, they are unreliable." * is_few]
    if any("p_vs_best" in line for line in lines):
        legend.append(
            "An unclear row cannot be told from the best: its paired test gives p of 0.05 or more, once "
            "corrected for all pairs of rows. With few groups, even a wide gap can be unclear."
        )
    return legend


def on_overlap(results: Sequence[Result], lines: Sequence[Mapping[str, Any]]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for result, line in zip(results, lines, strict=True):
        names = dict.fromkeys(each["name"] for each in result["backbones"])
        kinds.setdefault(line["pretraining_overlap"], []).append("+".join(names))
    if set(kinds) == {"unseen"}:
        return ["By what is declared, no backbone was pretrained on this data."]
    words = {
        "seen": "Pretrained on this data's source, which flatters it",
        "unknown": "Not known whether pretrained on this data",
    }
    return [
        f"{text}: {some(dict.fromkeys(kinds[kind]), 8)}." for kind, text in words.items() if kind in kinds
    ]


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
