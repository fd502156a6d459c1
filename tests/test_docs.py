"""docs/reference.md is written from the code: `python tests/test_docs.py` does that."""

import re
import tomllib
from pathlib import Path

import click
import pytest

import histozoo
from histozoo.cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "leaderboards/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
TWINS = {"plugin new": "new_plugin", "plugin check": "check_plugin"}
TOP = """# Reference

Every command and flag, as `--help` gives them. A flag marked * can be repeated.
The Python function takes the flags as keywords, with `_` for `-`, and `--recipe` as `recipes`.
`histozoo list` shows the plugins and their options.
"""


def commands(group, words=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def reference():
    parts, told = [TOP], {}
    for name, command in commands(cli):
        context = click.Context(command, info_name=name)
        usage = " ".join(["histozoo", name, *command.collect_usage_pieces(context)[1:]])
        twin = TWINS.get(name, name)
        python = f" In Python: `histozoo.{twin}`." if twin in histozoo.__all__ else ""
        parts.append(f"## {name}\n\n`{usage}`\n\n{command.get_short_help_str(200)}{python}\n")
        lines, shared = [], {}
        for flag in command.params:
            if isinstance(flag, click.Option) and (record := flag.get_help_record(context)):
                if told.setdefault(record, name) != name:
                    shared.setdefault(told[record], []).append(f"`{flag.opts[-1]}`")
                else:
                    cells = (f"`{record[0]}`{' *' * flag.multiple}", " ".join(record[1].split()))
                    lines.append("| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells)))
        parts += ["\n".join(["| Flag | Meaning |", "|---|---|", *lines, ""])] * bool(lines)
        parts += [f"As for `{other}`: {', '.join(flags)}.\n" for other, flags in shared.items()]
    return "\n".join(parts)


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "Run python tests/test_docs.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_flags(page):
    text, known = page.read_text(), dict(commands(cli))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for name, rest in re.findall(rf"histozoo ({'|'.join(known)})\b((?:\\\n|[^`\n#])*)", text):
        flags = {word for flag in known[name].params for word in (*flag.opts, *flag.secondary_opts)}
        assert set(re.findall(r"(?<= )--[\w-]+", rest)) <= flags, f"{name}{rest}"


def test_the_architecture_page_has_the_import_contracts_and_every_layer():
    text = (ROOT / "docs/architecture.md").read_text()
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert re.findall(r"^- \*\*(.*?).\*\*", text, re.MULTILINE) == [each["name"] for each in contracts]
    layers = [own.replace("`, `", " | ") for own in re.findall(r"^\| `(.*?)` \|", text, re.MULTILINE)]
    assert layers == contracts[0]["layers"]
    folders = {path.parent.name for path in ROOT.glob("zoo/histozoo/*/__init__.py")}
    assert folders == set(" | ".join(layers).split(" | "))


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(reference())
