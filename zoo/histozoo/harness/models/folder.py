"""A model on disk: model.json, and the files that it names. All of them are checked when it is opened."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from histozoo.api.errors import InputError, describe
from histozoo.api.records import BY_KIND, TRUST, Backbone
from histozoo.data.files import file_digest, write_bytes, write_json
from histozoo.data.versioned import read_versioned
from histozoo.harness.correction import prepare
from histozoo.harness.extractor import Extractor
from histozoo.harness.models.backbones import carry
from histozoo.harness.models.model import Linear, Member, Model, Stage
from histozoo.harness.models.state import Shelf, Untrusted
from histozoo.harness.options import options_of
from histozoo.harness.registry import Registry, how_to_get
from histozoo.harness.resolve import Use

FORMAT = 1
ABOUT, ARRAYS = "model.json", "arrays.safetensors"
_SHAPE = {"id": str, "classes": list, "backgrounds": dict, "colours": dict, "parts": {"probe": dict}}
_SHAPE |= {"patches": {"from": str, "px": int, "largest_px": int}, "data": {"synthetic": bool}}
_PLAIN = (bool, int, float, str, tuple, type(None))


def write_model(model: Model, answers: dict[str, Any], folder: Path) -> None:
    """Its extractors have started."""
    shelf, extractors = Shelf(folder), model.extractors

    def plugin(use: Use[Any], **settings: Any) -> dict[str, Any]:
        """Defaults are written out, since a later version may have others."""
        usual = {name: own.default for name, own in options_of(use.record).items()}
        options = {name: own for name, own in usual.items() if isinstance(own, _PLAIN)} | use.options
        return _named(use) | {"options": shelf.pack(options | settings)}

    def state(fitted: Any, uses: Sequence[Use[Any]]) -> dict[str, Any]:
        try:
            return {"state": shelf.pack(fitted, _packages(uses))}
        except OSError:
            raise
        except Exception as error:
            raise InputError(
                f"{'+'.join(use.record.name for use in uses)} cannot be saved ({describe(error)}). "
                "Give its class a __getstate__ that returns arrays, numbers and text, and a __setstate__."
            ) from error

    def backbone(use: Use[Backbone], blueprint: Any) -> dict[str, Any]:
        if not blueprint:
            return plugin(use)
        name = f"backbones/{len(list(folder.glob('backbones/*')))}"
        return plugin(use, **carry(blueprint, folder / name)) | {"folder": name}

    def extractor(own: Extractor) -> dict[str, Any]:
        pairs = zip(own.backbones, own.sources, strict=True)
        return {
            "backbones": [backbone(use, source.blueprint) for use, source in pairs],
            "transforms": list(map(plugin, own.chain.steps)),
            "precision": "".join(own.precisions) if len(own.precisions) == 1 else "auto",
        }

    def member(own: Member) -> dict[str, Any]:
        tree = {"extractor": extractors.index(own.extractor), "plugins": list(map(_named, own.uses))}
        if isinstance(own.strategy, Linear):
            return tree | {"linear": shelf.pack(vars(own.strategy))}
        return tree | state(own.strategy, own.uses)

    def stage(own: Stage) -> dict[str, Any]:
        fitted = _named(own.use) | state(own.made, [own.use]) if hasattr(own.made, "fit") else None
        return (fitted or plugin(own.use)) | {"classes": own.classes}

    parts = {
        "extractors": list(map(extractor, extractors)),
        "members": list(map(member, model.members)),
        "ensemble": model.ensemble and stage(model.ensemble),
        "correctors": list(map(stage, model.correctors)),
        "aggregator": model.aggregator and stage(model.aggregator),
        "later": model.later and extractors.index(model.later),
        "probe": shelf.pack(answers),
    }
    write_bytes(folder / ARRAYS, save(shelf.arrays))
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    digests = {file.relative_to(folder).as_posix(): file_digest(file) for file in files}
    write_json(folder / ABOUT, {"format": FORMAT, **model.about, "parts": parts, "files": digests})


def read_about(folder: Path) -> dict[str, Any]:
    if not (folder / ABOUT).is_file():
        is_result = (folder / "result.json").exists() or (folder / "results").exists()
        way_out = f"Make one with `histozoo fit {folder if is_result else '...'} --out MODEL`."
        raise InputError(f"{folder} is no saved model: it has no {ABOUT}. {way_out}")
    return read_versioned(folder / ABOUT, FORMAT, _SHAPE, "Copy the whole folder again.")


def read_model(folder: Path, registry: Registry, is_trusted: bool) -> tuple[Model, dict[str, Any]]:
    """With its answers to the probe. Only if it `is_trusted` may it bring a network's code."""
    about = read_about(folder)
    try:
        shelf = Shelf(folder.absolute())
        for name, known in about.pop("files").items():
            if file_digest(shelf.inside(name)) != known:
                raise ValueError(f"{name} has changed")
        shelf.arrays = load_file(folder / ARRAYS)
        parts = about.pop("parts")
        return _Reader(shelf, registry, is_trusted).model(about, parts), shelf.unpack(parts["probe"])
    except InputError as error:
        raise InputError(f"Cannot open {folder}: {str(error).rstrip('.')}.") from None
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot open {folder}: a plugin or library has changed ({describe(error)})."
        ) from None
    except (ValueError, LookupError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged ({describe(error)}). Copy the whole folder again.") from None


class _Reader:
    def __init__(self, shelf: Shelf, registry: Registry, is_trusted: bool) -> None:
        self.shelf, self.registry, self.is_trusted = shelf, registry, is_trusted

    def model(self, about: dict[str, Any], parts: dict[str, Any]) -> Model:
        extractors = [
            Extractor(
                [*map(self.backbone, own["backbones"])], [*map(self.use, own["transforms"])], own["precision"]
            )
            for own in parts["extractors"]
        ]
        members = [self.member(own, extractors[own["extractor"]]) for own in parts["members"]]
        correctors, classes = [], about["classes"]
        for own in parts["correctors"]:
            correctors.append(stage := self.stage(own))
            if "state" not in own:
                prepare(stage.use, stage.made, classes, tuple(about["scored"]))
            classes = stage.classes
        ensemble, aggregator = (
            parts[name] and self.stage(parts[name]) for name in ("ensemble", "aggregator")
        )
        later = None if parts["later"] is None else extractors[parts["later"]]
        return Model(about, members, ensemble, correctors, aggregator, later)

    def use(self, tree: dict[str, Any]) -> Use[Any]:
        entries = self.registry.named(BY_KIND[tree["kind"]], tree["name"])
        entries = [each for each in entries if each.package == tree["package"]] or entries
        if not entries:
            raise InputError(f"it needs the {tree['kind']} {tree['name']}. {how_to_get(tree)}")
        options, known = self.shelf.unpack(tree.get("options", {})), options_of(entries[0].record)
        for name in options.keys() - known.keys():
            raise InputError(f"{tree['name']} has lost its option {name}. Use its version {tree['version']}")
        return Use(entries[0].record, options, entries[0])

    def backbone(self, tree: dict[str, Any]) -> Use[Backbone]:
        if self.shelf.unpack(tree["options"]).get(TRUST) and not self.is_trusted:
            raise InputError(
                f"{tree['name']} brings Python code, which would run with your rights. "
                "If you have read and trust it, pass --trust-remote-code"
            )
        if "folder" not in tree:
            return self.use(tree)
        folder = self.shelf.inside(tree["folder"])
        bare = Use(Backbone(tree["name"], source=str(folder)), self.shelf.unpack(tree["options"]))
        use = self.use(tree) if tree["package"] else bare
        weights = use.options["weights"] and self.shelf.inside(f"{tree['folder']}/{use.options['weights']}")
        record = replace(use.record, source=str(folder)) if use.record.source else use.record
        return Use(record, use.options | {"weights": weights}, use.entry)

    def member(self, tree: dict[str, Any], extractor: Extractor) -> Member:
        if "linear" in tree:
            return Member(extractor, Linear(**self.shelf.unpack(tree["linear"])), [])
        uses, absent = list[Use[Any]](), list[InputError]()
        for own in tree["plugins"]:
            try:
                uses.append(self.use(own))
            except InputError as error:  # a plain scikit-learn head does without its plugin
                absent.append(error)
        try:
            return Member(extractor, self.state(tree["state"], uses), uses)
        except Untrusted as error:
            raise next(iter(absent), error) from None

    def stage(self, tree: dict[str, Any]) -> Stage:
        use = self.use(tree)
        made = self.state(tree["state"], [use]) if "state" in tree else use.make()
        return Stage(use, made, tuple(tree["classes"]))

    def state(self, tree: Any, uses: Sequence[Use[Any]]) -> Any:
        try:
            return self.shelf.unpack(tree, _packages(uses))
        except Untrusted:  # a head may be another library's, such as XGBoost's
            heads = (use.make() for use in uses if use.record.kind == "head")
            libraries = {type(each).__module__.partition(".")[0] for each in heads}
            return self.shelf.unpack(tree, _packages(uses), libraries)


def _named(use: Use[Any]) -> dict[str, Any]:
    origin = {"package": use.entry and use.entry.package, "version": use.entry and use.entry.version}
    return {"kind": use.record.kind, "name": use.record.name, **origin}


def _packages(uses: Iterable[Use[Any]]) -> set[str]:
    makers = (getattr(use.record.make, "func", use.record.make) for use in uses)
    return {each.__module__.partition(".")[0] for each in makers} - {"histozoo", "sklearn"}
