"""`histozoo plugin new`: a small package that installs, works and passes its test as it stands."""

import os
import re
from pathlib import Path
from string import Template

from histozoo.api.errors import InputError, check_choice
from histozoo.api.records import BY_KIND
from histozoo.data.files import write_text
from histozoo.harness.registry import load_plugins


def new_plugin(name: str, kind: str = "backbone", out: str | os.PathLike[str] | None = None) -> Path:
    """Returns its folder, which is by default `name`."""
    check_choice("kind", kind, BY_KIND)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(f"{name!r} cannot name a plugin. Begin with a letter, as in my-vit or vit_2.")
    if taken := load_plugins().named(BY_KIND[kind], name):
        raise InputError(f"{taken[0].package} already has a {kind} named {name}. Choose another name.")
    folder, module = Path(out or name).expanduser(), f"{name.replace('-', '_').lower()}_plugin"
    files = {f"{module}.py": kind, f"test_{module}.py": "test", "pyproject.toml": "pyproject"}
    for path in (path for file in files if (path := folder / file).exists()):
        raise InputError(f"{path} is there already. Choose another name, or another --out.")
    for file, template in files.items():
        text = Path(__file__).with_name("templates").joinpath(f"{template}.txt").read_text("utf-8")
        write_text(folder / file, Template(text).substitute(name=name, module=module, kind=kind))
    return folder
