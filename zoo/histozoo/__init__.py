"""A model zoo and benchmark harness for histopathology."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from histozoo.api.contracts import FittedHead, InnerFolds, Patches, Predictions, Training
from histozoo.api.download import Download
from histozoo.api.errors import InputError, WeightsError
from histozoo.api.hooks import hookimpl
from histozoo.api.recipe import Recipe
from histozoo.api.records import (
    Aggregator,
    Backbone,
    Corrector,
    Head,
    Preset,
    Published,
    Strategy,
    Suite,
    Transform,
)
from histozoo.api.tiling import Tiling
from histozoo.api.trainer import Examples, Schedule, Trained, Trainer

if TYPE_CHECKING:
    from histozoo.harness.audit import audit
    from histozoo.harness.authoring.contract import check_plugin
    from histozoo.harness.authoring.scaffold import new_plugin
    from histozoo.harness.embed import Embedded, embed
    from histozoo.harness.fetch import fetch
    from histozoo.harness.models.fit import SavedModel, fit
    from histozoo.harness.models.output import Predicted
    from histozoo.harness.models.predict import predict
    from histozoo.harness.run import run
    from histozoo.report.audit import Audit
    from histozoo.report.board import Board, leaderboard
    from histozoo.report.comparison import Comparison, compare
    from histozoo.report.forecast import Forecast

# These libraries report usage unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "Aggregator",
    "Audit",
    "Backbone",
    "Board",
    "Comparison",
    "Corrector",
    "Download",
    "Embedded",
    "Examples",
    "FittedHead",
    "Forecast",
    "Head",
    "InnerFolds",
    "InputError",
    "Patches",
    "Predicted",
    "Predictions",
    "Preset",
    "Published",
    "Recipe",
    "SavedModel",
    "Schedule",
    "Strategy",
    "Suite",
    "Tiling",
    "Trained",
    "Trainer",
    "Training",
    "Transform",
    "WeightsError",
    "audit",
    "check_plugin",
    "compare",
    "embed",
    "fetch",
    "fit",
    "hookimpl",
    "leaderboard",
    "new_plugin",
    "predict",
    "run",
]

# Imported on first use: they bring pandas, which `histozoo list` and plugins do without.
_LAZY = {"run": "harness.run", "Board": "report.board", "leaderboard": "report.board"}
_LAZY |= {"Forecast": "report.forecast", "embed": "harness.embed", "Embedded": "harness.embed"}
_LAZY |= {"audit": "harness.audit", "Audit": "report.audit", "fetch": "harness.fetch"}
_LAZY |= {"fit": "harness.models.fit", "SavedModel": "harness.models.fit"}
_LAZY |= {"predict": "harness.models.predict", "Predicted": "harness.models.output"}
_LAZY |= {"compare": "report.comparison", "Comparison": "report.comparison"}
_LAZY |= {"check_plugin": "harness.authoring.contract", "new_plugin": "harness.authoring.scaffold"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'histozoo' has no attribute {name!r}")
    import_module("histozoo.engine.threads").limit_threads()  # every verb passes here
    return getattr(import_module(f"histozoo.{_LAZY[name]}"), name)
