"""Which rows can be told from the best, and whether a backbone may have seen the data before."""

import re
from collections.abc import Collection, Sequence

from histozoo.api.records import UNDISCLOSED
from histozoo.report.evidence import Evidence
from histozoo.report.results import Result, trainings
from histozoo.scoring.uncertainty import gaps, holm

# Public sets that were cut from another, and sets of photographs, which hold no tissue.
_SOURCES = {"pcam": "camelyon16", "patchcamelyon": "camelyon16", "camelyon17wilds": "camelyon17"}
_PHOTOGRAPHS = re.compile(r"imagenet\w*")


def against_best(ranked: Sequence[Evidence]) -> dict[str, float]:
    """Corrected p-values by row, within each fraction. Its best row, which comes first, has 1."""
    found, where, metric = dict[str, float](), (ranked[0].result["level"], "test"), ranked[0].result["metric"]
    ranked = [each for each in ranked if each.result["outdated"] != "code"]
    for fraction in {each.result["fraction"] for each in ranked}:
        own = (each for each in ranked if each.result["fraction"] == fraction)
        rows = {
            each.result["row"]: estimate
            for each in own
            if (estimate := each.estimates.get(where, {}).get(metric))
        }
        if len(rows) > 1 and (between := gaps(list(rows.values()))):
            found |= dict(zip(rows, holm(between.p)[0].tolist(), strict=True))
    return found


def overlap(result: Result, origins: Collection[str]) -> str:
    """`seen`, `unseen` as far as is declared, or `unknown`. The data comes from the sets in `origins`."""
    ours, verdicts = set(map(_source, origins)), set()
    for backbone in result["backbones"]:
        theirs = set(map(_source, backbone.get("pretraining", ())))
        if any(a.startswith(b) or b.startswith(a) for a in ours for b in theirs - {UNDISCLOSED}):
            return "seen"
        is_plain = not backbone.keys() & {"weights", "stored"}  # a function, which has learnt nothing
        is_whole = bool(theirs) and UNDISCLOSED not in theirs
        is_declared = is_whole and (bool(ours) or all(map(_PHOTOGRAPHS.fullmatch, theirs)))
        verdicts.add(is_plain or is_declared or result["data"]["synthetic"])
    if any("start" in each for each in trainings(result)):  # an earlier model, whose data declared nothing
        verdicts.add(result["data"]["synthetic"])
    return "unseen" if all(verdicts) else "unknown"


def _source(name: str) -> str:
    key = re.sub(r"[\W_]", "", name).lower()
    return _SOURCES.get(key, key) or "?"
