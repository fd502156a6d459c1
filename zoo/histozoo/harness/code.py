"""A digest of a plugin's code, so that editing it outdates what it computed."""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from histozoo.data.files import digest

_known: dict[str, tuple[object, str]] = {}


def code_digest(module: str) -> str:
    """Of the module and all that it imports, however lazily, from its own package. Comments don't count.

    It is taken once an import: in a notebook, an edited file is not yet the code that runs.
    """
    spec = sys.modules[module].__spec__
    if module not in _known or _known[module][0] is not spec:
        _known[module] = spec, _read(module)
    return _known[module][1]


def _read(module: str) -> str:
    top = module.partition(".")[0]
    file = getattr(sys.modules[module], "__file__", None)
    if not file or not file.endswith(".py"):
        return ""
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    sources: dict[str, str] = {}
    queue = [module]
    while queue:
        name = queue.pop()
        base = root.joinpath(*name.split("."))
        path = next(
            (path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None
        )
        if name in sources or name.partition(".")[0] != top or not path:
            continue
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:
            continue  # it cannot have computed anything
        sources[name] = ast.unparse(tree)
        queue += _imports(tree, name if path.stem == "__init__" else name.rpartition(".")[0])
    return digest(sources)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
