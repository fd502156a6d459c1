"""The public sets' own files, as tables of samples. Each reader gets the top folder of a copy."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histozoo import InputError

if TYPE_CHECKING:
    import pandas as pd

PCAM_PREFIX = "camelyonpatch_level_2_split_"
# One scan under two names. Patches of the first overlap those of the second, equal or not.
_TWIN_IN_TRAIN, _TWIN_IN_TEST = "camelyon16_train_tumor_036", "camelyon16_test_049"
_CLASSES = {"0": "normal", "1": "tumor"}
_IMAGES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")
_AGAIN = "Get the published file again."


def read_kather(top: Path) -> pd.DataFrame:
    table = _class_folders(top, "0[1-8]_*")
    table["group"] = table["path"].str.extract(r"(CRC-Prim-HE-\d\d)[^/]*$", expand=False)
    if len(unnamed := table.loc[table["group"].isna(), "path"]):
        raise InputError(
            f"{top / unnamed.iloc[0]}: the name holds no slide, such as CRC-Prim-HE-03. "
            "Keep the published names, or use the suite classify."
        )
    return _noted(table.assign(mpp=0.495), _incomplete(len(table), 5_000))


def read_nct_crc(top: Path) -> pd.DataFrame:
    import pandas as pd

    parts = []
    for split, name in (("train", "NCT-CRC-HE-100K"), ("test", "CRC-VAL-HE-7K")):
        folder = f"{name}/{name}" if (top / name / name).is_dir() else name  # as Windows unpacks it
        if not (top / folder / "TUM").is_dir():
            raise InputError(f"{top / name}: no such folder of classes. Unpack {name}.zip in {top}.")
        parts.append(_class_folders(top, f"{folder}/*").assign(split=split))
    table = pd.concat(parts, ignore_index=True)
    note = (
        "The authors state that no patient is in both the training and the test set, but name none. "
        "The intervals count patches as independent, and are too narrow."
    )
    return _noted(table.assign(mpp=0.5), [*_incomplete(len(table), 107_180), note])


def read_pcam(top: Path) -> pd.DataFrame:
    import pandas as pd

    has_slides = any(top.glob(f"{PCAM_PREFIX}*_meta.csv"))
    parts = [_pcam_split(top, split, has_slides) for split in ("train", "valid", "test")]
    table = pd.concat(parts, ignore_index=True)
    notes = _incomplete(len(table), 327_680)
    if not has_slides:
        notes.append(
            f"This copy has no slide ids, so the intervals are too narrow, and {_TWIN_IN_TRAIN} is trained "
            f"on though it is the scan {_TWIN_IN_TEST}. Put the three {PCAM_PREFIX}*_meta.csv files in it."
        )
    elif (twin := table["group"] == _TWIN_IN_TRAIN).any():
        notes.append(
            f"Left out the {twin.sum():,} training patches of {_TWIN_IN_TRAIN}: "
            f"it is the same scan as the test slide {_TWIN_IN_TEST}."
        )
        table = table[~twin]
    return _noted(table, notes)


def _pcam_split(top: Path, split: str, has_slides: bool) -> pd.DataFrame:
    import h5py
    import pandas as pd

    pixels, labels, meta = (top / f"{PCAM_PREFIX}{split}_{part}" for part in ("x.h5", "y.h5", "meta.csv"))

    def look(path: Path, name: str, what: Callable[[Any], Any]) -> Any:
        try:
            with h5py.File(_present(path), "r") as file:
                return what(file[name])
        except (OSError, KeyError) as error:
            raise InputError(f"{path}: cannot read its dataset {name!r} ({error}). {_AGAIN}") from None

    size, values = look(pixels, "x", len), look(labels, "y", lambda y: y[:].ravel())
    if len(values) != size or not set(values.tolist()) <= {0, 1}:
        raise InputError(f"{labels} does not hold a 0 or 1 for each of {size:,} patches. {_AGAIN}")
    paths = [f"{pixels.name}/x/{row:06}" for row in range(size)]  # padded, to sort as the file does
    table = pd.DataFrame(
        {"path": paths, "label": [_CLASSES[str(int(each))] for each in values], "split": split}
    )
    if not has_slides:
        return table
    about = _read_csv(meta, {"center_tumor_patch": "(?i:true|false)|[01]", "wsi": r"camelyon16_\w+"})
    is_tumor = about["center_tumor_patch"].str.lower().isin(["true", "1"])
    # Valid and test are of one size and often mixed up. With the other's labels, half would agree.
    if len(about) != size or (is_tumor == values).mean() < 0.9:
        raise InputError(f"{meta} does not describe the patches of {labels.name}. {_AGAIN}")
    if split != "test" and about["wsi"].str.startswith("camelyon16_test").any():
        raise InputError(f"{meta} lists test slides. Swap the names of the valid and test files back.")
    return table.assign(group=about["wsi"])


def read_wilds(top: Path) -> pd.DataFrame:
    """The `official` scheme of WILDS: the hospital decides first, and then the file's own split."""
    import pandas as pd

    numbers = dict.fromkeys(["patient", "node", "x_coord", "y_coord"], r"\d+")
    about = _read_csv(top / "metadata.csv", numbers | {"tumor": "[01]", "center": "[0-4]", "split": "[01]"})
    patient = about["patient"].str.zfill(3)
    slide = "patient_" + patient + "_node_" + about["node"]
    name = "patch_" + slide + "_x_" + about["x_coord"] + "_y_" + about["y_coord"] + ".png"
    within = about["split"].map({"0": "train", "1": "id_val"})
    table = pd.DataFrame(
        {
            "path": "patches/" + slide + "/" + name,
            "label": about["tumor"].map(_CLASSES),
            "split": about["center"].map({"1": "val", "2": "test"}).fillna(within),
            "group": patient,
            "slide": slide,
            "site": about["center"],
        }
    )
    unused = table["split"] == "id_val"
    note = (
        f"Left out the {unused.sum():,} patches of id_val. WILDS neither trains on them nor ranks by them. "
        "Hospital 1 is val, and hospital 2 the test."
    )
    return _noted(table[~unused], [*_incomplete(len(table), 455_954), note])


def _class_folders(top: Path, folders: str) -> pd.DataFrame:
    import pandas as pd

    found = (path.replace("\\", "/") for path in glob.iglob(f"{folders}/*", root_dir=top))
    rows = [(path, path.split("/")[-2]) for path in sorted(found) if path.lower().endswith(_IMAGES)]
    if not rows:
        raise InputError(f"{top / folders}: holds no images. Unpack the published archive again.")
    return pd.DataFrame(rows, columns=["path", "label"])


def _read_csv(path: Path, patterns: dict[str, str]) -> pd.DataFrame:
    """Text cells, each of which fits its column's pattern."""
    import pandas as pd

    _present(path)
    try:
        table = pd.read_csv(path, dtype=str, usecols=list(patterns), keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path}: not the published table ({str(error).strip()}). {_AGAIN}") from None
    for column, pattern in patterns.items():
        for text in table[column].unique():
            if not re.fullmatch(pattern, text):
                row = (table[column] == text).argmax() + 1
                raise InputError(f"{path}, row {row}: {column} cannot be {text!r}. {_AGAIN}")
    return table


def _present(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Unpack it there, or use `histozoo fetch`.")
    return path


def _incomplete(found: int, published: int) -> list[str]:
    note = f"This copy has {found:,} samples and the published set {published:,}, so scores do not compare."
    return [note] * (found != published)


def _noted(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    table.attrs["notes"] = notes
    return table
