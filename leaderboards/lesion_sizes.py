"""What each corrector does to lesions of each size, on the slides assembled from Kather tiles.

python lesion_sizes.py slides-assembled-from-kather2016.csv BOARD > BOARD/lesion-sizes.md
"""

import sys

import pandas as pd

import histozoo
from histozoo.report.tables import aligned

SIZES = {"none": (0, 0), "1 to 2 tiles": (1, 2), "4 to 9 tiles": (3, 9), "12 to 25 tiles": (10, 25)}


def describe(listing: str, folder: str) -> str:
    tiles, board = pd.read_csv(listing).set_index("path")["lesion_tiles"], histozoo.leaderboard(folder)
    rows = []
    lines = board.to_pandas().query("backbone != 'colour' and fraction == 1 and head != ''")
    for line in lines.sort_values(["aggregator", "corrector"]).itertuples():
        slides, patches = (
            board.predictions(line.row, level).query("split == 'test'") for level in ("slide", "patch")
        )
        cells = [line.aggregator, line.corrector or "none"]
        for least, most in SIZES.values():
            names = tiles.index[tiles.between(least, most)]
            own = patches[
                patches["slide"].isin(names) & (patches["label"] == ("tumour" if most else "normal"))
            ]
            called = [part["predicted"] == "tumour" for part in (slides[slides["id"].isin(names)], own)]
            cells.append("; ".join(f"{each.sum()} of {len(each)}" for each in called))
        rows.append(cells)
    table = [["aggregator", "corrector", *SIZES], [":--"] * 2 + ["--:"] * len(SIZES), *rows]
    lines = [f"| {line} |" for line in aligned(table, [False] * 2 + [True] * len(SIZES), " | ")]
    caption = (
        "Test slides, **assembled** from Kather tiles, by the size of their lesion. A cell has the "
        "slides that were called tumour, and then the patches: of those that lie in a lesion, or on slides "
        "with none, of all."
    )
    return "\n".join(["# Correctors by lesion size", "", caption, "", *lines])


if __name__ == "__main__":
    print(describe(*sys.argv[1:]))
