"""A saved model's card: what it is, what it learnt from, and what is known of its worth."""

from typing import Any

from histozoo.api.recipe import Recipe
from histozoo.report.lines import TITLES
from histozoo.report.results import Result
from histozoo.report.tables import literal


def evaluation(result: Result, n_rows: int, is_alike: bool) -> dict[str, Any] | None:
    """From the row that the recipe was taken from, if that was of this very recipe and data."""
    scores, metric = result["scores"][result["level"]].get("test", {}), result["metric"]
    if not is_alike or scores.get(metric) is None:
        return None
    return {
        **{name: result[name] for name in ("row", "level", "metric", "fraction")},
        "score": scores[metric],
        "interval": scores.get("intervals", {}).get(metric),
        "split": result["split"]["description"],
        "best_of": n_rows,
    }


def card(about: dict[str, Any]) -> str:
    data, recipe = about["data"], Recipe.from_tree(about["recipe"])
    sizes = [f"{data[key]:,} {key[2:]}" for key in ("n_samples", "n_slides", "n_groups") if key in data]
    facts = {
        **{part.capitalize(): text for part, text in recipe.parts.items()},
        "Members": "; ".join(map(str, recipe.members)),
        "Data": f"{data['name']}{' (synthetic)' * data['synthetic']}: {', '.join(sizes)}",
        "Classes": ", ".join(f"{name} ({number:,})" for name, number in data["n_labelled"].items()),
        "Classes of slides": ", ".join(about["slide_classes"]),
        "Input": _input(about),
        "Plugins": "; ".join(about["needs"]),
        "Fitted": f"{about['finished'][:10]}, seed {about['seed']}, histozoo {about['versions']['histozoo']}",
    }
    lines = [f"# Model {about['id']}", "", "For research. It is not validated for diagnosis.", ""]
    inputs = "features/" if "stored" in about else "slides/"
    lines += ["```sh", f"histozoo predict THIS_FOLDER {inputs} --out predictions", "```", ""]
    lines += [f"- **{name}:** {literal(text)}" for name, text in facts.items() if text]
    lines += ["", "## How good it is", "", literal(_worth(about["evaluation"])), "", "## Backbones", ""]
    lines += dict.fromkeys(f"- {literal(_backbone(each))}" for each in about["backbones"])
    if any("weights" in each for each in about["backbones"]):
        lines += ["", "This folder holds the networks' weights. Read their licences before you pass it on."]
    lines += ["", "## Notes", ""] * bool(about["notes"]) + [f"- {literal(each)}" for each in about["notes"]]
    return "\n".join(lines) + "\n"


def _input(about: dict[str, Any]) -> str:
    if own := about.get("stored"):
        unit, encoder = "slide" if own["kind"] == "vectors" else "patch", own["encoder"] or "the same encoder"
        return f"HDF5 files with {own['width']:,} features a {unit}, from {encoder}"
    patches = about["patches"]
    scale = f"{patches['mpp']:g} µm/px" if patches["mpp"] else "a scale that the data did not state"
    return f"RGB patches of about {patches['px']} px, at {scale}"


def _worth(own: dict[str, Any] | None) -> str:
    if not own:
        return "No score is recorded for this recipe, code and data. A run gives one."
    bounds = " (95% interval {:.3f} to {:.3f})".format(*own["interval"]) if own["interval"] else ""
    text = f"In row {own['row']}, its recipe had {TITLES[own['metric']]} {own['score']:.3f}{bounds}"
    text += f" by {own['level']}. Split: {own['split']}. This model then learnt from all the data"
    text += ", so scores on that data say nothing of it."
    return text + f" The row was the best of {own['best_of']}, which flatters it." * (own["best_of"] > 1)


def _backbone(own: dict[str, Any]) -> str:
    facts = [own.get("source"), own.get("revision") and f"revision {own['revision']}"]
    facts += [f"licence {own['licence'] or 'not recorded'}"] * ("weights" in own or bool(own["licence"]))
    facts += [f"pretrained on {', '.join(own['pretraining'])}"] * bool(own["pretraining"])
    return ": ".join(filter(None, [own["name"], "; ".join(filter(None, facts))]))
