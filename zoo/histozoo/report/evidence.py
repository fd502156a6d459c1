"""A row's scores from its predictions: when it is saved, and again whenever a board is built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from histozoo.api.errors import InputError, describe
from histozoo.data.samples import positions
from histozoo.report.predictions import class_columns, read_predictions
from histozoo.report.results import PREDICTIONS, RESULT, Result, is_leaky
from histozoo.scoring.metrics import changes, class_mean, over_draws, score
from histozoo.scoring.uncertainty import Estimate, blocks_of, interval, leave_out

Where = tuple[str, str]
"""A level and a split."""
_MOST_SITES = 200
_OF_A_SITE = ("n", "accuracy", "balanced_accuracy", "macro_f1", "auc", "kappa")


@dataclass(frozen=True)
class Evidence:
    result: Result
    """With its scores recomputed, and for each split their `intervals` and what was `left_out`."""
    cases: str
    """Equal for rows that were tested on the same samples, labels and groups."""
    estimates: Mapping[Where, Mapping[str, Estimate]]


def score_table(table: pd.DataFrame, data: Mapping[str, Any], level: str) -> dict[str, Any]:
    """By split. `data` is as in result.json."""
    columns, background = class_columns(table), data.get("backgrounds", {}).get(level)

    def of_draw(part: pd.DataFrame) -> dict[str, Any]:
        labels, predicted = part["label"].to_numpy(), part["predicted"].to_numpy()
        chances = part[list(columns.values())].to_numpy()
        scores = score(labels, predicted, chances, list(columns), data.get("scale"), background)
        if level == "patch" and "untrained" in data:
            trained = [name for name in scores["per_class"] if name not in data["untrained"]]
            scores["macro_f1_trained"] = class_mean(scores["per_class"], "f1", trained)
        return scores | (
            changes(labels, part["uncorrected"].to_numpy(), predicted) if "uncorrected" in part else {}
        )

    def of(part: pd.DataFrame) -> dict[str, Any]:
        return over_draws([of_draw(own) for _, own in part.groupby("draw")])

    found = {}
    for split, part in _labelled(table):
        found[split] = of(part)
        if split != "val" and "site" in part and part["site"].nunique() <= _MOST_SITES:
            sites = {site: of(own) for site, own in part.groupby("site") if site}
            found[split]["sites"] = {
                site: {key: own[key] for key in _OF_A_SITE if key in own} for site, own in sites.items()
            }
    return found


def examine(result: Result, folder: Path, folds: Sequence[str] = ()) -> Evidence:
    """Refuses a result whose scores are not those of its predictions. `folds` then narrows it to those."""
    scores, estimates, cases = {}, {}, xxhash.xxh3_64()
    for level, stated in result["scores"].items():
        path = folder / PREDICTIONS[level]
        try:
            table = read_predictions(path)
            _check_rows(table)
            scores[level] = score_table(table, result["data"], level)
        except FileNotFoundError:
            raise InputError(
                f"{path} is missing, so its row cannot be checked. Restore it, or delete that folder."
            ) from None
        except (ValueError, KeyError) as error:
            is_missing = isinstance(error, KeyError)
            why = f"it has no column {error}, with commas between" if is_missing else describe(error)
            raise InputError(f"{path} is damaged ({why}). Restore it, or delete that folder.") from None
        is_kept_whole = "group" in table and not is_leaky(result)
        if is_kept_whole and table.groupby("group")[["split", "fold"]].nunique().max(axis=None) > 1:
            raise InputError(
                f"{folder / RESULT} says that its split keeps groups whole, but {path.name} parts some."
            )
        for name, said, true in _disagreements(stated, scores[level], level):
            raise InputError(
                f"{folder / RESULT} gives {name} as {said!s:.40}, but {path.name} gives {true!s:.40}. "
                "Delete that folder, and run the row again."
            )
        if folds:
            scores[level] = score_table(table := table[table["fold"].isin(folds)], result["data"], level)
        for split, part in _labelled(table):
            if split != "val":
                unit = next((name for name in ("group", "slide") if name in part), "id")
                estimates[level, split] = own = _estimates(
                    part, unit, scores[level][split], result["data"].get("scale")
                )
                bounds = {name: interval(each, -1 if name == "kappa" else 0) for name, each in own.items()}
                left_out = part[unit].nunique(), {"id": level}.get(unit, unit)
                scores[level][split] |= {"intervals": bounds, "left_out": left_out}
                if level == result["level"]:
                    first = part[part["draw"] == 0]
                    for column in ("id", "label", unit):
                        cases.update("\0".join(first[column].tolist()).encode(errors="replace"))
    return Evidence(result | {"scores": scores}, cases.hexdigest(), estimates)


def _labelled(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(sorted(table[table["label"] != ""].groupby("split"), key=lambda pair: pair[0] != "test"))


def _check_rows(table: pd.DataFrame) -> None:
    columns = class_columns(table)
    chances = table[list(columns.values())].to_numpy()
    if not ((chances >= 0).all() and np.allclose(chances.sum(axis=1), 1, atol=1e-3)):
        raise InputError("some row's probabilities do not sum to 1")
    if not table["predicted"].isin(list(columns)).all():
        raise InputError("some prediction is none of its classes")
    ids, n_draws = table["id"].to_numpy(), table["draw"].nunique()  # they are sorted
    if (np.diff(np.flatnonzero(np.r_[True, ids[1:] != ids[:-1], True])) != n_draws).any():
        raise InputError("not every sample is there once in each draw")


def _disagreements(said: Any, true: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Of what is stated. An older result states less."""
    if isinstance(said, dict) and isinstance(true, dict):
        for key, own in said.items():
            yield from _disagreements(own, true.get(key), f"{name} {key}")
    elif isinstance(said, list) and isinstance(true, list) and len(said) == len(true):
        for own, other in zip(said, true, strict=True):
            yield from _disagreements(own, other, name)
    elif isinstance(said, int | float) and isinstance(true, int | float):
        # A curve is stored to three digits, where another processor may round the other way.
        if not isclose(said, true, abs_tol=0.0011 if name.endswith(" roc") else 1e-6):
            yield name, round(said, 6), round(true, 6)
    elif said != true:
        yield name, said, true


def _estimates(
    part: pd.DataFrame, unit: str, scores: Mapping[str, Any], scale: Mapping[str, float] | None
) -> dict[str, Estimate]:
    names, columns = list(scores["per_class"]), list(class_columns(part).values())
    ranks = np.array([scale[name] for name in names], float) if scale and "kappa" in scores else None
    positive = names.index(scores["positive"]) if "positive" in scores else None
    draws = []
    for _, own in part.groupby("draw"):
        truth, guess = (positions(own[column].to_numpy(), names) for column in ("label", "predicted"))
        chances = np.pad(own[columns].to_numpy(), ((0, 0), (0, len(names) - len(columns))))
        draws.append(leave_out(truth, guess, chances, blocks_of(own[unit].to_numpy()), ranks, positive))
    return {
        name: Estimate(
            np.array(scores.get("draws", {}).get(name, [scores[name]]), float),
            np.mean([each[name] for each in draws], axis=0),
        )
        for name in draws[0]
        if scores.get(name) is not None
    }
