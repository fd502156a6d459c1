"""A digest of a plugin's code, so that editing it outdates what it computed."""

import ast
import sys
import time
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from importlib.util import resolve_name
from pathlib import Path

from histozoo.api.hooks import hookimpl
from histozoo.data.files import digest


def code_digest(point: EntryPoint) -> str | None:
    """Of the plugin's module and all of its own that it imports, however lazily. Comments don't count.

    None if one was edited since the import, as in a notebook: the files are then not the code that runs.
    """
    file = Path(getattr(sys.modules[point.module], "__file__", None) or "")
    if file.suffix != ".py":
        return ""
    root = file.parents[point.module.count(".") + (file.stem == "__init__")]
    sources: dict[str, str] = {}
    own, queue = _own_packages(point, root), [point.module]
    while queue:
        name = queue.pop()
        if name in sources or name.partition(".")[0] not in own:
            continue
        base = root.joinpath(*name.split("."))
        if not (path := next(filter(Path.is_file, (base / "__init__.py", base.with_suffix(".py"))), None)):
            continue
        if hookimpl.imported.get(point.module, float("inf")) < path.stat().st_mtime <= time.time():
            return None
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:
            continue  # it cannot have computed anything
        sources[name] = ast.unparse(tree)
        queue += _imports(tree, name if path.stem == "__init__" else name.rpartition(".")[0])
    return digest(sources)


def _own_packages(point: EntryPoint, root: Path) -> set[str]:
    """What its distribution installed, or for an editable install, all that lies beside it."""
    if point.dist and Path(str(point.dist.locate_file(""))).resolve() == root.resolve() and point.dist.files:
        names = {file.parts[0] for file in point.dist.files}
    else:
        names = {path.name for path in root.iterdir()}
    return {name.removesuffix(".py") for name in names} - {"histozoo"} | {point.module.partition(".")[0]}


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
