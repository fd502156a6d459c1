"""Public patch sets. docs/public-sets.md says where each fact is from."""

import histozoo
from histozoo import Download, Recipe
from histozoo_suites import public_layouts as layouts

_CC_BY = "CC BY 4.0, https://creativecommons.org/licenses/by/4.0/"
_CC0 = "CC0, https://creativecommons.org/publicdomain/zero/1.0/"


def _zenodo(record: int, name: str, md5: str, size_bytes: int) -> Download.File:
    return Download.File(
        f"https://zenodo.org/records/{record}/files/{name}?download=1", f"md5:{md5}", size_bytes
    )


_KATHER = Download(
    [
        _zenodo(
            53169, "Kather_texture_2016_image_tiles_5000.zip", "0ddbebfc56344752028fda72602aaade", 258_098_431
        )
    ],
    licence=_CC_BY,
    credit="Kather et al., Sci Rep 2016, doi:10.1038/srep27988. Data: doi:10.5281/zenodo.53169",
    landmark="01_TUMOR",
)
_NCT_CRC = Download(
    [
        _zenodo(1214456, "NCT-CRC-HE-100K.zip", "6fd702d11df6292bc054397ae038a464", 11_690_284_003),
        _zenodo(1214456, "CRC-VAL-HE-7K.zip", "2fd1651b4f94ebd818ebf90ad2b6ce06", 800_276_929),
    ],
    licence=_CC_BY,
    credit="Kather et al., PLOS Med 2019, doi:10.1371/journal.pmed.1002730. Data: doi:10.5281/zenodo.1214456",
    landmark="CRC-VAL-HE-7K",
)
# PCam's README swaps the sums of valid and test. These agree with torchvision's.
_PCAM_FILES = [
    ("train_x.h5.gz", "1571f514728f59376b705fc836ff4b63", 6_421_353_462),
    ("train_y.h5.gz", "35c2d7259d906cfc8143347bb8e05be7", 21_378),
    ("train_meta.csv", "5a3dd671e465cfd74b5b822125e65b0a", 15_047_830),
    ("valid_x.h5.gz", "d5b63470df7cfa627aeec8b9dc0c066e", 805_965_320),
    ("valid_y.h5.gz", "2b85f58b927af9964a4c15b8f7e8f179", 3_038),
    ("valid_meta.csv", "67589e00a4a37ec317f2d1932c7502ca", 1_850_810),
    ("test_x.h5.gz", "d8c2d60d490dbd479f8199bdfa0cf6ec", 800_875_929),
    ("test_y.h5.gz", "60a7035772fbdb7f34eb86d4420cf66a", 3_040),
    ("test_meta.csv", "3455fd69135b66734e1008f3af684566", 1_608_584),
]
_PCAM = Download(
    [_zenodo(2546921, layouts.PCAM_PREFIX + name, md5, size) for name, md5, size in _PCAM_FILES],
    licence=_CC0,
    credit="Veeling et al., arXiv:1806.03962; Ehteshami Bejnordi et al., JAMA 2017, 318(22):2199",
    landmark=f"{layouts.PCAM_PREFIX}train_x.h5",
)
_WILDS_URL = "https://worksheets.codalab.org/rest/bundles/0xe45e15f39fb54e9d9e919556af67aabe/contents/blob/"
_WILDS = Download(
    [Download.File(_WILDS_URL, None, 10_658_709_504, "camelyon17_v1.0.tar.gz")],
    licence=_CC0,
    credit="Bandi et al., IEEE Trans Med Imaging 2018, 38(2):550; Koh et al., WILDS, ICML 2021",
    landmark="patches/patient_*_node_*",
)


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    # Enlarging 96 px to the usual 224 would cost five times as much, on some 400,000 patches.
    small = [Recipe("colour"), Recipe("resnet18:stages=all,size_px=96")]
    return [
        histozoo.Suite(
            "kather2016",
            summary="Eight colorectal textures: 5,000 tiles from ten slides",
            download=_KATHER,
            read=layouts.read_kather,
            recipes=[Recipe(backbone) for backbone in ("colour", "lbp", "resnet18", "resnet50")],
            origins=["Kather2016"],
            notes=[
                "This set has no official split. Figures from random tiles compare only with --split random."
            ],
        ),
        histozoo.Suite(
            "nct-crc",
            summary="Nine colorectal tissues: train on NCT-CRC-HE-100K, test on CRC-VAL-HE-7K",
            download=_NCT_CRC,
            read=layouts.read_nct_crc,
            recipes=[Recipe("colour"), Recipe("resnet18")],
            origins=["NCT-CRC-HE-100K", "CRC-VAL-HE-7K"],
        ),
        histozoo.Suite(
            "pcam",
            summary="PatchCamelyon: metastases in 327,680 lymph node patches",
            download=_PCAM,
            read=layouts.read_pcam,
            recipes=small,
            metric="auc",
            origins=["PatchCamelyon", "CAMELYON16"],
        ),
        histozoo.Suite(
            "camelyon17-wilds",
            summary="Lymph node metastases: train on three hospitals, test on another",
            download=_WILDS,
            read=layouts.read_wilds,
            recipes=small,
            metric="accuracy",
            origins=["Camelyon17-WILDS", "CAMELYON17"],
        ),
    ]
