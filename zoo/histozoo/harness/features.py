"""The backbones of a whole grid. Each is prepared once, however many recipes use it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.api.records import NETWORK_SETTINGS, UNDISCLOSED, Backbone
from histozoo.data.files import digest
from histozoo.engine import hardware
from histozoo.engine.blueprint import Blueprint, check_settings, draw_up
from histozoo.engine.extract import Job
from histozoo.engine.runtime import MAX_STRAYING_16, Runtime, prepare, refuse_if_astray, straying_from_exact
from histozoo.engine.store import Store
from histozoo.engine.work import spread
from histozoo.harness.chain import Chain, spaced
from histozoo.harness.resolve import Resolved, Use
from histozoo.harness.stored import NOTE, about_stored, features_of
from histozoo.harness.viewer import Viewer
from histozoo.training.saved import read_saved
from histozoo.training.setup import Setup, choose_setup

if TYPE_CHECKING:
    from histozoo.data.stored.features import Features
    from histozoo.engine.scan import Scan

_SAMPLED = 16


@dataclass(frozen=True)
class Source:
    """One backbone as one recipe uses it."""

    identity: Any
    blueprint: Blueprint | None
    job: Job | None
    """None where the recipe needs no features."""
    about: dict[str, Any]
    """For result.json."""
    notes: Sequence[str] = ()
    stored: Features | None = None


class Sources:
    def __init__(self, device: str, precision: str, scan: Scan | None = None) -> None:
        """Without a scan, the jobs have no views: the caller transforms its own images."""
        self._device, self._precision, self._scan = device, precision, scan
        self._made: dict[str, Any] = {}

    def of(self, recipe: Resolved, needs_features: bool = False) -> list[Source]:
        if any(use.record.stored for use in recipe.backbones):
            found = ((use, features_of(use, self._scan)) for use in recipe.backbones)
            return [
                Source(own.identity, None, None, about_stored(use, own), [NOTE], own) for use, own in found
            ]
        chain = [use.identity for use in recipe.transforms]
        needed = needs_features or recipe.needs("features")
        return [
            self._once([use.identity, chain, needed], self._source, use, chain, self.views(recipe), needed)
            for use in recipe.backbones
        ]

    def views(self, recipe: Resolved) -> Viewer | None:
        if not (recipe.transforms and self._scan):
            return None
        chain = self._once([use.identity for use in recipe.transforms], Chain, recipe.transforms)
        return self._once(chain.identity, Viewer, chain, self._scan)

    def setup(self, recipe: Resolved) -> Setup | None:
        return choose_setup(self._device, self._precision) if recipe.needs("trainer") else None

    def _once(self, key: Any, make: Callable[..., Any], *arguments: Any) -> Any:
        """A failure is remembered too: a hub that cannot be reached is asked once."""
        if (key := digest([make.__name__, key])) not in self._made:
            try:
                self._made[key] = make(*arguments)
            except Exception as error:
                self._made[key] = error
        if isinstance(self._made[key], Exception):
            raise self._made[key]
        return self._made[key]

    def _source(self, use: Use[Backbone], chain: list[Any], views: Viewer | None, needed: bool) -> Source:
        record, machine, notes = use.record, hardware.cpu_summary(), []
        about: dict[str, Any] = {
            "name": record.name,
            "licence": record.licence,
            "pretraining": list(record.pretraining),
        }
        if "weights" in use.options:  # a copy of its own, or what was trained on from there
            about["pretraining"] = list(dict.fromkeys([*record.pretraining, UNDISCLOSED]))
        about |= {"is_local": True} if not use.entry and Path(record.name).expanduser().is_dir() else {}
        identity: Any = use.identity
        blueprint, open_runner = None, lambda: function_runner(use)
        if not record.function:
            record, options = with_settings(use)
            code = {**use.identity, "options": {key: use.identity["options"].get(key) for key in options}}
            blueprint = self._once(use.identity, draw_up, record, options, code)
            identity = blueprint.key
            about |= {
                "source": use.record.source,
                "revision": blueprint.revision,
                "weights": blueprint.weights_digest,
            }
            about |= {"pooling": record.pooling, "stages": record.stages, "crop": "none"}
        if not needed:
            return Source([identity, chain], blueprint, None, about)
        if blueprint:
            runtime = prepare(blueprint, self._device, self._precision)
            checked, open_runner = runtime.checked, runtime.open
            identity, machine = [identity, *runtime.identity], checked.gpu or machine
            straying = checked.straying[runtime.precision] or 0.0
            if runtime.exact and self._scan:
                straying = _straying_on_data(runtime, self._scan, views, [identity, chain])
            about |= {**checked.preprocessing, "runtime": checked.runtime, "precision": runtime.precision}
            about |= {"straying": straying, "setup_seconds": round(checked.setup_seconds, 2)}
            if checked.fallback:
                notes.append(f"{record.name} ran in PyTorch, not OpenVINO ({checked.fallback}).")
            if straying > MAX_STRAYING_16:
                notes.append(f"{record.name} in {runtime.precision} strays {straying:.0%} from fp32.")
        name = " ".join(
            [record.name, *(step["name"] for step in chain), about.get("precision") or ""]
        ).strip()
        job = self._once([identity, chain], _job, name, [identity, chain], machine, views, open_runner)
        return Source([identity, chain], blueprint, job, about, notes)


def with_settings(use: Use[Backbone]) -> tuple[Backbone, dict[str, Any]]:
    """A network's record with the user's settings in it, and the options left for its loader."""
    record = replace(
        use.record, **{key: value for key, value in use.options.items() if key in NETWORK_SETTINGS}
    )
    if (record.pooling, record.stages) != (use.record.pooling, use.record.stages):
        record = replace(record, width=None)
    if record.weights and Path(record.weights).is_file() and (saved := read_saved(Path(record.weights))):
        trained_with: dict[str, Any] = {
            key: tuple(v) if isinstance(v, list) else v for key, v in saved.preprocessing[0].items()
        }
        record = replace(record, **{key: v for key, v in trained_with.items() if key not in use.options})
    check_settings(record)
    return record, {key: value for key, value in use.options.items() if key not in NETWORK_SETTINGS}


def _straying_on_data(runtime: Runtime, scan: Scan, views: Viewer | None, identity: Any) -> float:
    """Tissue strays further than the synthetic images that calibrated the graph. It changes no feature."""
    rows, name = spaced(len(scan.digests), _SAMPLED), runtime.blueprint.record.name
    key = bytes.fromhex(digest(scan.digests[rows].tobytes().hex()))
    if key not in (store := Store(["straying", identity], f"agreement of {name}", "")):
        images = [views(at, scan.peek(at))[0] if views else scan.peek(at) for at in rows]
        with ThreadPoolExecutor(hardware.cores()) as pool:
            store.add([key], [np.array(straying_from_exact(runtime, images, pool), float)], (0, 0))
        store.flush()
    by = float(store.read([key]).values[0])
    refuse_if_astray(name, None if np.isnan(by) else by, f"{len(rows)} of your images")
    return by


def _job(name: str, identity: Any, machine: str, views: Viewer | None, open_runner: Any) -> Job:
    return Job(name, Store(identity, name, machine), views, open_runner)


def function_runner(use: Use[Backbone]) -> Callable[[Sequence[Image], Executor], Array]:
    function = use.record.function
    assert function

    def run(images: Sequence[Image], pool: Executor) -> Array:
        vectors = spread(pool, lambda image: np.ravel(function(image.copy(), **use.options)), images)
        if len({len(vector) for vector in vectors}) > 1:
            raise InputError(f"{use.record.name} must give every image the same number of features.")
        return np.stack(vectors)

    return run
