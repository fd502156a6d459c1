"""A result as one line of leaderboard.csv."""

from typing import Any

from histozoo.api.recipe import PARTS
from histozoo.data.files import digest
from histozoo.report.efficiency import scatter
from histozoo.report.results import Result
from histozoo.report.significance import Tested

METRICS = {"accuracy": "accuracy", "balanced_accuracy": "balanced acc.", "macro_f1": "macro F1", "auc": "AUC"}
ORDINAL = {"kappa": "weighted kappa", "mae": "MAE"}
BINARY = {"sensitivity": "sens.", "specificity": "spec."}
CHANGES = {"mended": "mended", "broken": "broken"}
OTHERS = {"macro_f1_trained": "macro F1, trained", "calibration_error": "calib. error"} | CHANGES
TITLES = METRICS | ORDINAL | BINARY | OTHERS


def scored(result: Result) -> dict[str, tuple[str, str]]:
    """The level and split behind each prefix of the columns."""
    level = result["level"]
    places = {"": (level, "test"), "external_": (level, "external")}
    return places | ({"patch_": ("patch", "test")} if level == "slide" else {})


def flat(result: Result, tested: Tested | None = None) -> dict[str, Any]:
    line = {"row": result["row"], "suite": result["suite"]} | {part: result["recipe"][part] for part in PARTS}
    line |= {
        name: result[name]
        for name in ("preset", "fraction", "train_groups", "draws", "precision")
        if name in result
    }
    for prefix, (level, split) in scored(result).items():
        if (scores := result["scores"].get(level, {}).get(split, {})) or not prefix:
            line[f"n_{prefix[:-1] or 'test'}"] = scores.get("n", 0)
            line |= {prefix + name: scores.get(name) for name in METRICS}
            line |= {prefix + name: scores[name] for name in TITLES if name in scores}
            for name, bounds in scores.get("intervals", {}).items():
                line |= dict(zip((f"{prefix}{name}_low", f"{prefix}{name}_high"), bounds or (), strict=False))
            if (spread := scatter(scores, result["metric"])) is not None:
                line[f"{prefix}{result['metric']}_sd"] = spread
            if tested and (level, split) in tested.p:
                line[f"{prefix}p_value"] = tested.p[level, split]
    if len(sites := site_scores(result)) > 1:
        worst = min(sites, key=sites.__getitem__)
        line |= {"worst_site": worst, "worst_site_score": sites[worst]}
    line |= {"against": tested.against if tested.p else ""} if tested else {}
    line["seconds"] = round(sum(result["seconds"].values()), 3)
    line["fit_seconds"] = round(result["seconds"].get("fit", 0), 3)
    line |= {name: result[name] for name in ("level", "protocol", "seed")}
    line |= {"data": result["data"]["name"], "synthetic": result["data"]["synthetic"]}
    line |= {"split": result["split"]["description"], "table": table_id(result)}
    line |= {"outdated": result["outdated"]} if result.get("outdated") else {}
    return line | {"hardware": machine(result), "finished": result["finished"]}


def site_scores(result: Result) -> dict[str, float]:
    """By the score that ranks the rows, in the test and the external data."""
    by_split = result["scores"][result["level"]]
    own, away = (by_split.get(split, {}).get("sites", {}) for split in ("test", "external"))
    sites = own | {f"{site} (external)" if site in own else site: scores for site, scores in away.items()}
    return {
        site: score for site, scores in sites.items() if (score := scores.get(result["metric"])) is not None
    }


def table_id(result: Result) -> str:
    """Equal for rows that can be ranked together, at equal fractions."""
    task = [result[name] for name in ("suite", "protocol", "level", "metric")]
    return digest([task, result["data"]["fingerprint"], result["split"]["fingerprint"]])[:8]


def machine(result: Result) -> str:
    return " + ".join(dict.fromkeys([*result["hardware"]["features"], result["hardware"]["cpu"]]))
