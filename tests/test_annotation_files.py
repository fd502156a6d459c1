"""Outlines, masks and ontologies as programs save them, past their limits, and pointing elsewhere."""

import gzip
import json
import socket
import zipfile

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image

from helpers import save
from histozoo import InputError, Tiling
from histozoo.data.loading import Reading, load_samples
from histozoo.data.slides import masks, outlines
from histozoo.data.slides.grid import lay_grid
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.lesions import choose_lesions
from histozoo_plugins.correctors.anatomy import OrganRule
from slide_helpers import LESION, SMALL, asap, node, qupath, slide_cohort, square, write_tiff

OUTER, INNER, APART = square(0, 0, 100, 100), square(40, 40, 60, 60), square(150, 150, 200, 200)
RING = shapely.Polygon(OUTER, [INNER])


def lesion(path, *wanted):
    found = {"s": outlines.read_outlines(str(path), (256, 256), (0, 0, 256, 256))}
    return choose_lesions(found, {"s": "tumour"}, wanted, []).get("s", shapely.Polygon())


def written(path, content):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def feature(corners, name=None, kind="Polygon", id="0e4c", about=None, **more):
    geometry = {"type": kind, "coordinates": [[*corners, corners[0]]] if kind == "Polygon" else corners}
    about = about or ({"classification": {"name": name}} if name else {}) | more
    return {"type": "Feature", "id": id, "geometry": geometry, "properties": about}


TUMOUR, STROMA = feature(OUTER, "Tumor"), feature(INNER, "Stroma")
EXPORTS = {
    "collection": {"type": "FeatureCollection", "features": [TUMOUR, STROMA]},
    "one feature": {"geometry": RING.__geo_interface__, "properties": None},
    "bare geometry": shapely.GeometryCollection([RING, shapely.Point(9, 9)]).__geo_interface__,
    "0.2": [TUMOUR, STROMA, *(feature(APART, id=kind) for kind in ("PathCellObject", "TMACoreObject"))],
    "0.3": [TUMOUR, STROMA, *(feature(APART, object_type=kind) for kind in ("detection", "tma_core"))],
    "0.4": [TUMOUR, STROMA, *(feature(APART, "Tumor", objectType=kind) for kind in ("tile", "tmaCore"))],
    "hierarchy": {
        "geometry": None,
        "properties": {
            "objectType": "root",
            "childObjects": [feature(OUTER, "Tumor", childObjects=[STROMA])],
        },
    },
    "class as text": [
        feature(OUTER, classification="TUMOR "),
        feature(INNER, classification={"names": ["fat"]}),
    ],
    "named and numbered": [
        feature(OUTER, about={"name": "Tumor 1"}),
        feature(INNER, about={"name": "normal_2"}),
    ],
    "named region": [feature(OUTER, about={"name": "ROI 1"}), STROMA],
    "points and lines": [TUMOUR, STROMA, feature([9, 9], "x", "Point"), feature(APART, "y", "LineString")],
    "slivers": [TUMOUR, STROMA, feature([[[1, 1], [2, 2]]], "x", "polygon"), feature([], "y", "polygon")],
    "z": [feature([(*point, 3) for point in OUTER], "Tumor"), STROMA],
    "NaN measured": [feature(OUTER, "Tumor", measurements={"area": float("nan")}), STROMA],
}


@pytest.mark.parametrize("form", EXPORTS)
def test_each_form_of_geojson_gives_the_same_lesion(root, form):
    assert lesion(written(root / "a.geojson", EXPORTS[form])).equals(RING)


def imagescope(negative="1", kind="0"):
    regions = (
        f'<Region Type="{kind}" NegativeROA="{flag}" Text="é"><Vertices>'
        + "".join(f'<Vertex X="{x},0" Y="{y}" Z="0"/>' for x, y in corners)
        + "</Vertices></Region>\r\n"
        for flag, corners in (("0", OUTER), (negative, INNER))
    )
    return f'<Annotations><Annotation Id="1"><Regions>{"".join(regions)}</Regions></Annotation></Annotations>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["A.GEOJSON", "A.XML"])
def test_neither_the_encoding_nor_packing_changes_outlines(root, name, encoding):
    data = (imagescope("true") if "XML" in name else json.dumps([TUMOUR, STROMA], indent=1)).encode(encoding)
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        for each in ("out/", "out/.DS_Store", f"__MACOSX/out/._{name}", f"out/{name}"):
            archive.writestr(each, data * (each == f"out/{name}"))
    paths = written(root / name, data), written(root / f"{name}.GZ", gzip.compress(data)), root / "a.zip"
    assert all(lesion(path).equals(RING) for path in paths)


def test_asaps_rectangle_may_have_two_corners(root):
    asap(path := root / "a.xml", ("none", OUTER[::2]))
    assert lesion(written(path, path.read_text().replace("Polygon", "Rectangle"))).area == 10_000


def test_a_remark_that_speaks_against_a_lesion_is_not_taken_for_one(root):
    path = written(root / "a.json", [feature(OUTER), feature(APART, about={"name": "normal mucosa"})])
    with pytest.raises(InputError, match="unclear whether 'normal mucosa'"):
        lesion(path)
    assert lesion(path, "unnamed").area == 10_000


def test_accents_match_however_they_are_written(root):
    apart, joined = "me\u0301tastase", "m\u00e9tastase"
    path = qupath(root / "a.json", (apart, [[OUTER]]), ("autre", [[APART]]))
    assert lesion(path, joined).area == 10_000
    write_tiff(root / "slides" / "normal" / "b.tif", node(0, 0))
    write_tiff(root / "slides" / "tumour" / f"{apart}.tif", node(1, 1))
    asap(root / "slides" / "tumour" / f"{joined}.xml", ("Tumor", square(*LESION)))
    samples = load_samples(root / "slides", Reading(tiling=Tiling(**SMALL), slides_from=Kind.TILED))
    assert (samples.table["label"] == "tumour").sum() == 9


WHOLE = json.dumps([TUMOUR, STROMA])
FAULTY = {
    "empty.geojson": ("\r\n", "it is empty"),
    "short.geojson": (WHOLE[:-30], "JSONDecodeError"),
    "short.geojson.gz": (gzip.compress(WHOLE.encode())[:-20], "ended before"),
    "none.zip": (b"PK\5\6" + bytes(18), "holds 0 files of outlines"),
    "nan.json": ([feature([(0, float("nan")), *OUTER])], "not a number"),
    "null.json": ([feature([(0, None), *OUTER])], "not a number"),
    "circle.json": ([feature([9, 9], kind="Circle")], "no shape 'Circle'"),
    "flat.json": ([feature(OUTER, kind="polygon")], "cannot be read"),
    "halo.xml": (imagescope(kind="Polygon"), "unknown kind"),
    "lower.xml": (imagescope().replace(" X=", " x="), "'X' is missing"),
    "ansi.xml": (imagescope().encode("cp1252"), "not well-formed.*line 1"),
    "deep.xml": ("<a>" * 101 + "</a>" * 101, "limit of 100 levels"),
    "deep.json": ("[" * 101 + "]" * 101, "limit of 100 levels"),
    "deeper.json": ("[" * 10**6, "limit of 100 levels"),
    "many.xml": (
        "<ASAP_Annotations>" + "<Annotation/>" * 100_001 + "</ASAP_Annotations>",
        "100,000 outlines",
    ),
    "many.json": ([{"coordinates": 0}] * 100_001, "100,000 outlines"),
    "fine.json": ("[" * 10_000_001, "10,000,000 vertices"),
    "fine.xml": ("<" * 10_000_001, "10,000,000 vertices"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_file_or_one_past_a_limit_is_refused_by_name(root, name):
    content, message = FAULTY[name]
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        lesion(written(root / name, content))


def test_the_limit_on_bytes_is_on_the_unpacked_file(root, monkeypatch):
    monkeypatch.setattr(outlines, "MAX_BYTES", 5000)
    with pytest.raises(InputError, match="limit of 5,000 bytes"):
        lesion(written(root / "a.geojson.gz", gzip.compress((WHOLE + " " * 5000).encode())))


INSIDE = np.pad(np.ones((128, 256), np.uint8), ((0, 128), (0, 0)))


def paletted(values, *colours):
    (image := Image.fromarray(values)).putpalette(np.uint8(colours).tobytes())
    return image


MASKS = {
    "black second.png": lambda path: paletted(1 - INSIDE, (255, 255, 255), (0, 0, 0)).save(path),
    "black second.tif": lambda path: paletted(1 - INSIDE, (255, 0, 0), (0, 0, 0)).save(path),
    "white first.png": lambda path: paletted(INSIDE, (255, 255, 255), (200, 0, 0)).save(path),
    "no colours.png": lambda path: paletted(INSIDE, (0, 0, 0), (0, 0, 0)).save(path),
    "clear white.png": lambda path: Image.fromarray(255 - 200 * INSIDE).save(path, transparency=255),
    "cmyk.jpg": lambda path: Image.fromarray(255 * INSIDE).convert("CMYK").save(path),
    "nan.tif": lambda path: tifffile.imwrite(path, np.where(INSIDE, 1, np.nan)),
    "bits.tif": lambda path: Image.fromarray(INSIDE > 0).save(path, compression="group4"),
    "smoothed.PNG": lambda path: Image.fromarray(255 * INSIDE[::16, ::16]).resize((256, 256)).save(path),
}


@pytest.mark.parametrize("name", MASKS)
def test_each_form_of_mask_gives_the_same_lesion(root, name):
    MASKS[name](root / name)
    assert lesion(root / name).equals(shapely.box(0, 0, 256, 128))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("numbered.png", np.arange(64, dtype=np.uint8).reshape(8, 8)),
        ("greys.jpg", np.uint8([[0, 100], [0, 255]])),
        ("colours.jpg", np.uint8([[(0, 0, 0), (255, 0, 0)], [(0, 0, 0), (0, 255, 0)]])),
    ],
)
def test_the_classes_of_a_mask_are_never_merged_or_dropped_by_a_threshold(root, name, values):
    with pytest.raises(InputError, match=f"{name}: it has several classes"):
        lesion(save(root / name, values.repeat(256 // len(values), 0).repeat(256 // len(values), 1)))


def test_past_the_limit_on_pixels_only_a_tiff_mask_is_read(root, monkeypatch):
    monkeypatch.setattr(masks, "MAX_PIXELS", 128**2)
    assert lesion(save(root / "m.tif", INSIDE)).equals(shapely.box(0, 0, 256, 128))
    with pytest.raises(InputError, match=r"m\.png: over the limit of 16,384 pixels"):
        lesion(save(root / "m.png", INSIDE))


@pytest.fixture
def address():
    """Of a server of our own, which nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.setdefaulttimeout(2)  # a caller would wait for an answer
        yield f"http://127.0.0.1:{server.getsockname()[1]}/"
        socket.setdefaulttimeout(None)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_xml_entities_neither_reach_outside_nor_multiply(root, address):
    asap(inner := root / "inner.xml", ("Tumor", OUTER))
    tenfold = "".join(f'<!ENTITY e{at + 1} "{f"&e{at};" * 10}">' for at in range(9))
    for entities, message in (
        (f'<!ENTITY e9 SYSTEM "{inner.as_uri()}">', "undefined entity"),
        (f'<!ENTITY e9 SYSTEM "{address}">', "undefined entity"),
        (f'<!ENTITY % all SYSTEM "{address}"> %all;', "undefined entity"),
        (f'<!ENTITY e0 "{"x" * 100}">{tenfold}', "amplification"),
    ):
        text = f'<!DOCTYPE a SYSTEM "{address}" [{entities}]><ASAP_Annotations>&e9;</ASAP_Annotations>'
        with pytest.raises(InputError, match=message):
            lesion(written(root / "a.xml", text))


def test_an_entity_in_an_ome_tiff_reaches_nothing(root, address):
    about = f'<?xml version="1.0"?><!DOCTYPE OME [<!ENTITY e SYSTEM "{address}">]><OME>&e;</OME>'
    tifffile.imwrite(root / "s.ome.tif", node(0, 0), description=about, metadata=None, ome=False)
    with pytest.raises(InputError, match="undefined entity"):
        lay_grid(str(root / "s.ome.tif"), Tiling(slide_mpp=0.5))


def test_an_ontology_reaches_nothing_outside(root, address):
    for name, text, syntax in (
        ("a.jsonld", json.dumps({"@context": address, "@id": "urn:a"}), "JSON"),
        ("a.ttl", json.dumps([{"@context": address}]), "JSON"),
        ("a.owl", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{address}">]><rdf:RDF>&e;</rdf:RDF>', "XML"),
    ):
        with pytest.raises(InputError, match=f"{name} is {syntax}. Save it in Turtle"):
            OrganRule(written(root / name, text))
    service = f"x }} SERVICE <{address}> {{ ?s ?p ?o"
    text = f"""
        @prefix hz: <urn:histozoo:anatomy:> .
        [] <http://www.w3.org/2002/07/owl#imports> <{address}> .
        <{address}organ> <http://www.w3.org/2000/01/rdf-schema#subClassOf> hz:Organ .
        <{address}wall> <http://www.w3.org/2004/02/skos/core#notation> "{service}" ;
            hz:partOf <{address}organ> .
    """
    rule = OrganRule(written(root / "a.ttl", text))
    rule.prepare((service,))
    assert rule.notes_ == [f"a.ttl imports {address}, which is not read."]


def test_a_table_finds_outlines_by_name_in_their_own_folder(root):
    table = slide_cohort(root, [("train", 4)])
    how = Reading(tiling=Tiling(patch_px=32), slides_from=Kind.TILED)
    rows, listed = pd.read_csv(table), load_samples(table, how).table
    (root / "QuPath annotations").mkdir()
    for file in root.glob("*.xml"):
        file.move_into(root / "QuPath annotations")
    rows.drop(columns="annotation").to_csv(table, index=False)
    assert load_samples(table, how).table.equals(listed) and (listed["label"] == "tumour").sum() == 2 * 9
    next((root / "QuPath annotations").glob("*-3.xml")).unlink()
    with pytest.raises(InputError, match=r"train0-3\.tif"):
        load_samples(table, how)
    rows.assign(annotation="").to_csv(table, index=False)
    assert not load_samples(table, how).table["label"].any()
