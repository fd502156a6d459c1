"""A board's files: tables, a page, a page a row, and figures. None loads anything from elsewhere."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.data.files import write_bytes, write_text
from histozoo.report import charts
from histozoo.report.gallery import FOLDER
from histozoo.report.latex import latex
from histozoo.report.lines import table_id
from histozoo.report.overall import Overall
from histozoo.report.page import render
from histozoo.report.sections import Section
from histozoo.report.spreadsheet import write_csv
from histozoo.report.text import markdown
from histozoo.report.tradeoff import forest

_OURS = re.compile(r"rows/[0-9a-f]{12}\.html|figures/[0-9a-f]{8}-[a-z]+(-\d+)?\.svg")


def write_site(
    out: Path,
    sections: Sequence[Section],
    across: Overall | None,
    lines: pd.DataFrame,
    unfinished: Sequence[str],
    pictures: Mapping[str, Any],
) -> None:
    files, figures = dict[str, str](), dict[str, list[str]]()
    for section in sections:
        name, drawn = table_id(section.results[0]), {} if section.is_outdated else dict(_figures(section))
        files |= {f"figures/{name}-{kind}.svg": text for kind, text in drawn.items()}
        figures[name] = list(drawn)
        for result, line in zip(section.results, section.lines, strict=True):
            shown = pictures.get(result["row"], {}).get("sheets", [])
            files[f"rows/{result['row']}.html"] = render(
                "row.html", section=section, result=result, line=line, sheets=shown
            )
    if pictures:
        files["pictures.html"] = render("pictures.html", sections=sections, pictures=pictures)
    files["leaderboard.md"] = markdown(sections, across, unfinished)
    files["leaderboard.tex"] = latex(sections, across)
    files["leaderboard.html"] = render(
        "board.html", sections=sections, across=across, unfinished=unfinished, figures=figures
    )
    write_csv(out / "leaderboard.csv", lines)
    for name, text in files.items():
        if not (path := out / name).exists() or path.read_bytes() != text.encode(errors="replace"):
            write_text(path, text)
    for path in (*out.glob("rows/*"), *out.glob("figures/*")):  # of rows that have been deleted
        if _OURS.fullmatch(name := path.relative_to(out).as_posix()) and name not in files:
            path.unlink(missing_ok=True)


def _figures(section: Section) -> Iterator[tuple[str, str]]:
    yield "scores", render("scores.svg", plot=forest(section), section=section)
    title, best = section.named[0]
    if scores := best["scores"][best["level"]].get("test"):
        yield "confusion", render("confusion.svg", scores=scores, title=title, section=section)
    for kind, own in charts.figures(section).items():
        for at, chart in enumerate(own, 1):
            yield f"{kind}-{at}", render("chart.svg", chart=chart, section=section)


def share_pictures(site: Path, folders: Mapping[str, Path], wanted: bool) -> None:
    """Copies the rows' pictures to a site, after taking away any that an earlier build left there."""
    for copy in site.glob(f"results/{'[0-9a-f]' * 12}/{FOLDER}"):
        shutil.rmtree(copy)
    (site / "pictures.html").unlink(missing_ok=True)
    for row, folder in folders.items() if wanted else ():
        if (folder / FOLDER).is_dir():
            shutil.copytree(folder / FOLDER, site / "results" / row / FOLDER)


def write_index(site: Path) -> None:
    """Unless the folder has another front page."""
    index = site / "index.html"
    if not index.exists() or b"<title>histozoo leaderboard</title>" in index.read_bytes():
        write_bytes(index, (site / "leaderboard.html").read_bytes())
