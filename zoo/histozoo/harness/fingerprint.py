"""A digest of objects that live in this process, code included, where there is no plugin module to hash."""

import dis
import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from histozoo.engine import hardware

_NOT_CODE = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")
_GENERATED = ("__dataclass", "__annotate", "__annotations")  # how such names begin


def fingerprint(value: Any) -> str:
    """The user's own functions count with all that they refer to, and a library's by name and version.

    What cannot be hashed gets a new digest each time, so that nothing stale is ever taken for it.
    """
    try:
        return _digest(value, {})
    except Exception:  # pickling can fail in any way
        return os.urandom(16).hex()


def _digest(value: Any, seen: dict[int, Any]) -> str:
    """pickle serves only to walk the objects. Nothing is stored or loaded."""

    class Walker(pickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            return _stand_in(part, seen)

    state = xxhash.xxh3_128()
    Walker(SimpleNamespace(write=state.update), 4).dump(value)
    return state.hexdigest()


def _stand_in(part: Any, seen: dict[int, Any]) -> str | None:
    if isinstance(part, set | frozenset):
        return str(sorted(_digest(each, dict(seen)) for each in part))
    if (torch := sys.modules.get("torch")) and isinstance(part, torch.Tensor):
        raw = part.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        return f"{part.dtype}{part.shape}{xxhash.xxh3_128_hexdigest(raw.data)}"
    if isinstance(part, CodeType):
        return _digest([part.co_code, part.co_consts, part.co_names, part.co_varnames], seen)
    if isinstance(part, staticmethod | classmethod | property):
        return _digest(getattr(part, "__func__", None) or part.fget, seen)  # type: ignore[union-attr]
    if not isinstance(part, FunctionType | type | ModuleType):
        return _digest(part.__wrapped__, seen) if hasattr(part, "cache_info") else None
    home = part.__name__ if isinstance(part, ModuleType) else part.__module__ or "builtins"
    name = f"{home}.{getattr(part, '__qualname__', '')}"
    if id(part) in seen:
        return name
    seen[id(part)] = part
    if _is_library(home) and "<locals>" not in name:
        return f"{name} {_version(home.partition('.')[0])}"
    return _digest(_contents(part, _is_library(home)), seen)


def _contents(part: Any, is_library: bool) -> Any:
    if isinstance(part, ModuleType):
        return {name: each for name, each in vars(part).items() if not name.startswith("__")}
    if isinstance(part, type):
        own = {name: each for name, each in vars(part).items() if name not in _NOT_CODE}
        return part.__bases__, {name: each for name, each in own.items() if not name.startswith(_GENERATED)}
    names = [] if is_library else sorted(set(_names(part.__code__)) & part.__globals__.keys())
    cells = [cell.cell_contents for cell in part.__closure__ or ()]
    used = [*(part.__globals__[name] for name in names), *(() if is_library else _imported(part.__code__))]
    return part.__code__, part.__defaults__, part.__kwdefaults__, cells, used


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _imported(code: CodeType) -> Iterator[ModuleType]:
    """The user's own modules that are imported only when it runs."""
    for name in (each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"):
        if name and (spec := find_spec(name.partition(".")[0])) and not _is_library(name, spec.origin):
            yield import_module(name)
    for inner in code.co_consts:
        yield from _imported(inner) if isinstance(inner, CodeType) else ()


def _is_library(module: str, file: str | None = None) -> bool:
    file = file or getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or module.partition(".")[0] in {*sys.stdlib_module_names, "histozoo"}


@cache
def _version(package: str) -> str:
    own = getattr(sys.modules.get(package), "__version__", None)
    return str(own or (package not in sys.stdlib_module_names and hardware.version(package)))
