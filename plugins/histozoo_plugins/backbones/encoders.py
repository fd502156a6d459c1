"""Networks that were pretrained on histology. Their records are in encoders.toml."""

import tomllib
from pathlib import Path

import histozoo


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    records = []
    for name, own in table["backbones"].items():
        fields = table["defaults"] | table["normalisations"][own.pop("normalisation")] | own
        fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        records.append(histozoo.Backbone(name, **fields))
    return records
