"""A backbone whose features were extracted earlier: what a row reads of it, and records."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.api.records import Backbone
from histozoo.harness.resolve import Use

if TYPE_CHECKING:
    from histozoo.data.stored.features import Features
    from histozoo.engine.scan import Scan
    from histozoo.harness.plan import Row

NOTE = (
    "Stored features come without pixels: there is no colour-only row beside them, no search for copied "
    "pictures, and their extraction is in no row's seconds."
)


def features_of(use: Use[Backbone], scan: Scan | None) -> Features:
    if not (use.record.stored and scan and scan.samples.stored):
        raise InputError(f"{use.record.name} is stored features, and cannot make those of new pixels.")
    return scan.samples.stored.backbones[Path(use.record.stored).expanduser()]


def about_stored(use: Use[Backbone], features: Features) -> dict[str, Any]:
    """For result.json."""
    record = use.record
    if record.width not in (None, features.width):
        raise InputError(f"{record.name} has {features.width:,} features, and its width says {record.width}.")
    about = {"name": record.name, "licence": record.licence, "pretraining": list(record.pretraining)}
    own = {"stored": features.identity, "width": features.width, "encoder": features.encoder}
    return about | own | ({} if use.entry else {"is_local": True})


def read_stored(row: Row, seconds: dict[str, float]) -> list[Array]:
    """One block a backbone. The time that it takes is entered in `seconds`."""
    began = time.perf_counter()
    if blocks := [source.stored.read() for source in row.sources if source.stored]:
        seconds["read"] = time.perf_counter() - began
    return blocks
