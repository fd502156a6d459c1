"""Find the installed plugins. One that is broken is listed, and harms no other."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import invalidate_caches
from importlib.metadata import Distribution, EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from histozoo.api import hooks
from histozoo.api.errors import InputError, describe, some, suggest
from histozoo.api.records import KINDS, Record
from histozoo.harness.code import code_digest
from histozoo.harness.fingerprint import fingerprint
from histozoo.harness.inline import as_records, isolated, several
from histozoo.harness.options import options_of

GROUP = "histozoo"
INLINE = "python"  # the package of a record that was passed as an object
Source = str | os.PathLike[str] | ModuleType
Plugins = Any
"""A `Source`, a record or a torch module; or a list of those."""


@dataclass(frozen=True)
class Entry:
    """A record, and where it came from."""

    record: Record
    package: str
    version: str
    hash_code: Callable[[], str | None]

    @property
    def code(self) -> str | None:
        """A digest of its source. None if that was edited after this process imported it."""
        return self.hash_code()


@dataclass
class Registry:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def of_kind(self, kind: type[Record]) -> list[Entry]:
        return [entry for entry in self.entries if isinstance(entry.record, kind)]

    def named(self, kind: type[Record], name: str) -> list[Entry]:
        """`name@package` picks one where two packages use the same name. An object that was passed wins."""
        entries = self.of_kind(kind)
        found = [each for each in entries if name in (each.record.name, f"{each.record.name}@{each.package}")]
        return [each for each in found if each.package == INLINE] or found

    def find(self, kind: type[Record], name: str, hint: str = "") -> Entry:
        found = self.named(kind, name)
        if len(found) > 1:
            raise InputError(_clash(found))
        if not found:
            nearest = suggest(name, (entry.record.name for entry in self.of_kind(kind)))
            syntax = " Options are written name:key=value." if ":" in name else ""
            syntax += " Repeat the flag to name several." if "," in name else ""
            broken = " Some plugins did not load: see `histozoo list`." if self.problems else ""
            hint += " One in a file of your own needs --plugin." * nearest.startswith("Choose")
            raise InputError(f"No {kind.kind} is named {name!r}. {nearest}{hint}{syntax}{broken}")
        if found[0].code is None:
            raise InputError(f"The {kind.kind} {name} was edited after it was imported. Restart Python.")
        return found[0]


def load_plugins(more: Plugins = ()) -> Registry:
    """The installed ones, and `more`. The user has named those, so one that fails is an error."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hooks)
    registry = Registry()
    # pluggy's own loader stops at the first plugin that fails, and skips a repeated name silently.
    points, package_of = entry_points(group=GROUP), cache(_package)
    packages = [(point, package_of(point.dist) or (point.module, "")) for point in points]
    packages.sort(key=lambda pair: (pair[1][0] != GROUP, pair[1]))
    named = {_entry_point(source): source for source in several(more) if _is_source(source)}
    packages += [
        (point, (point.module, "")) for point in named if point.module not in {each.module for each in points}
    ]
    for point, package in packages:
        try:
            records = _records(manager, point.load(), f"{package[0]}:{point.name}")
            for record in records:
                options_of(record)  # fails here, not later, if its callable is none
            origin = *package, cache(partial(code_digest, point))
            registry.entries += [Entry(record, *origin) for record in records]
        except (Exception, SystemExit) as error:
            if point in named:
                raise InputError(f"{named[point]} did not load: {describe(error)}") from None
            where = f"{point.name} ({point.value}, from {package[0]})"
            registry.problems.append(f"The plugin {where} did not load: {describe(error)}")
    objects = (record for each in several(more) if not _is_source(each) for record in as_records(each))
    for record in {id(each): each for each in objects}.values():
        registry.entries.append(Entry(isolated(record), INLINE, "", cache(partial(fingerprint, record))))

    for kind, name in dict.fromkeys((type(entry.record), entry.record.name) for entry in registry.entries):
        if len(found := registry.named(kind, name)) > 1:
            registry.problems.append(_clash(found))
    return registry


def how_to_get(origin: Mapping[str, Any]) -> str:
    """For a plugin of that `package` and `version`, which is not there."""
    if origin["package"] == INLINE:
        return "Pass it as `plugin=`, from Python"
    return f"Install {origin['package']}" if origin["version"] else f"Pass --plugin {origin['package']}.py"


def files_of(given: Plugins) -> list[str]:
    """As --plugin would name them."""
    return [str(getattr(each, "__file__", each)) for each in several(given) if _is_source(each)]


def _is_source(given: Any) -> bool:
    return isinstance(given, str | os.PathLike | ModuleType)


def _entry_point(source: Source) -> EntryPoint:
    """A file's folder joins the import path, so that it finds the modules beside it."""
    if isinstance(source, ModuleType):
        return EntryPoint(source.__name__, source.__name__, GROUP)
    path = Path(source).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"--plugin {source} is no Python file.")
    if not path.stem.isidentifier():
        raise InputError(
            f"--plugin {source}: Python cannot import a file of that name. Name it like my_model.py."
        )
    sys.path += [str(path.parent)] * (str(path.parent) not in sys.path)
    invalidate_caches()
    if Path(getattr(find_spec(path.stem), "origin", None) or "").resolve() != path:
        raise InputError(f"--plugin {source}: another module is named {path.stem}. Rename the file.")
    return EntryPoint(path.stem, path.stem, GROUP)


def _package(distribution: Distribution | None) -> tuple[str, str] | None:
    return (distribution.name, distribution.version) if distribution else None


def _records(manager: pluggy.PluginManager, plugin: object, name: str) -> list[Record]:
    others = manager.get_plugins()
    manager.register(plugin, name)
    kinds = {f"histozoo_{plural}": kind for plural, kind in KINDS.items()}
    implemented = [hook.name for hook in manager.get_hookcallers(plugin) or []]
    if not implemented:
        raise InputError("it has no function marked @histozoo.hookimpl.")
    records: list[Record] = []
    for hook in implemented:
        if hook not in kinds:
            raise InputError(f"{hook} is not a hook. {suggest(hook, kinds)}")
        for result in manager.subset_hook_caller(hook, others)() or [None]:
            returned = list(result) if isinstance(result, Iterable) else [result]
            if not all(isinstance(record, kinds[hook]) for record in returned):
                raise InputError(f"{hook} must return a list of histozoo.{kinds[hook].__name__}.")
            records += returned
    return records


def _clash(entries: list[Entry]) -> str:
    record = entries[0].record
    choices = some((f"{record.name}@{entry.package}" for entry in entries), separator=" or ")
    return (
        f"{len(entries)} plugins use the {record.kind} name {record.name!r}. Rename one, or write {choices}."
    )
