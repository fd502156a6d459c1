"""Follows each tutorial in an empty folder and a new environment, with histozoo installed from a wheel.

`sh` blocks are run. Another block whose first line is `# PATH` is saved there.
The environment borrows this one's libraries, which take gigabytes.
"""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def follow(page, folder, environment):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "sh":
            subprocess.run(["bash", "-euxc", text], cwd=folder, env=environment, check=True)
        else:
            file = folder / re.match(r"# (\S+)\n", text)[1]
            assert file.parent == folder or file.exists(), f"{page.name} replaces {file}, which is not there"
            file.write_text(text)


with TemporaryDirectory() as name:
    scratch = Path(name)
    venv.create(scratch / "venv", with_pip=True)
    (site,) = scratch.glob("venv/lib/*/site-packages")
    subprocess.run([scratch / "venv/bin/pip", "install", "--quiet", "--no-deps", ROOT], check=True)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    environment = os.environ | {"HISTOZOO_CACHE": str(scratch / "cache"), "PIP_QUIET": "1"}
    environment["HISTOZOO"] = str(ROOT)
    environment["PATH"] = f"{scratch / 'venv/bin'}:{environment['PATH']}"
    for page in list(map(Path, sys.argv[1:])) or sorted(ROOT.glob("docs/tutorials/*.md")):
        (folder := scratch / page.stem).mkdir()
        follow(page, folder, environment)
