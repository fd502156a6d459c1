"""How well the baseline backbone alone tells the classes, in groups that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.records import Backbone
from histozoo.data.confounds import STANDARD_ERRORS, labelled
from histozoo.data.folds import deal, link
from histozoo.data.samples import class_order, positions
from histozoo.data.splits import N_FOLDS
from histozoo.engine.scan import Scan
from histozoo.harness.findings import side_by_side
from histozoo.harness.registry import load_plugins
from histozoo.report.audit import Case, Finding

_MOST_SAMPLES, _LEAST_EACH = 4000, 20


def of_colour(scan: Scan, facts: list[str]) -> list[Finding]:
    """A finding where it gets halfway from chance to perfect, and beyond what so few groups give by luck."""
    table, describe = labelled(scan.samples), _baseline()
    classes = class_order(table["label"])
    if not describe or len(classes) < 2:
        return []
    units = scan.copies.near[table.index]
    table = table.assign(unit=link(table["group"].to_numpy(), units) if "group" in table else units)
    each = max(_MOST_SAMPLES // len(classes), _LEAST_EACH)
    table = table.sample(frac=1, random_state=0).groupby("label").head(each).sort_index()
    labels, rows = positions(table["label"], classes), table.index.to_numpy()
    features = np.array([np.ravel(describe(scan.peek(at))) for at in rows])
    guesses = _cross_validated(features, labels, deal(table["unit"].to_numpy(), labels, N_FOLDS, 0))
    if (guesses < 0).any():
        facts.append("Colour alone was not tried: the classes lie in too few groups.")
        return []

    recalls = np.bincount(labels, guesses == labels) / np.bincount(labels)
    chance, cells = 1 / len(classes), len(table.drop_duplicates(["unit", "label"]))
    how = "with groups kept whole" if "group" in table else "on random folds"
    score = f"balanced accuracy {recalls.mean():.2f} {how}, where chance is {chance:.2f}"
    luck = STANDARD_ERRORS * np.sqrt(chance * (1 - chance) / cells)
    if recalls.mean() - chance < max((1 - chance) / 2, luck):
        facts.append(f"Colour alone has {score}.")
        return []
    best = np.argsort(-recalls, kind="stable")
    cases = [Case(classes[at], detail=f"{recalls[at]:.0%} recognised") for at in best]
    pairs = side_by_side(rows[(labels == best[0]) & (guesses == labels)], rows[labels != best[0]])
    text = f"Colour alone predicts the label: {score}. That may be the tissue, or the stain and scanner."
    return [Finding("warning", "colour", text, cases, pairs)]


def _baseline() -> Callable[..., Any] | None:
    records: list[Any] = [entry.record for entry in load_plugins().of_kind(Backbone)]
    return next((record.function for record in records if record.baseline and record.function), None)


def _cross_validated(features: Array, labels: Array, folds: Array) -> Array:
    """-1 where the other folds hold fewer than two classes."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    guesses = np.full(len(labels), -1)
    regression = LogisticRegression(alpha=10, class_weight="balanced", max_iter=1000)
    model = make_pipeline(StandardScaler(), regression)
    with threadpool_limits(1):  # more only wait for each other, and took several times as long
        for held in folds == np.unique(folds)[:, None]:
            if len(set(labels[~held])) > 1:
                guesses[held] = model.fit(features[~held], labels[~held]).predict(features[held])
    return guesses
