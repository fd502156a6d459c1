"""Worked grids. A letter is a block: E, V, M and H are muscles, c loose tissue, . light, # epithelium."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

import histozoo
from histozoo import InputError
from histozoo.harness.correction import apply_corrector, widen
from histozoo_plugins.correctors import anatomy, ontology
from histozoo_plugins.correctors.anatomy import LiningRule, OrganRule
from histozoo_plugins.correctors.context import Neighbours, Temperature

NAMES = {"E": "EA", "V": "LV", "M": "MA", "H": "HE", "c": "LC", ".": "LR", "#": "EP"}
PAPER = {"vote": "count", "fallback": "LC", "inferred": False, "rival": None, "close": None}
TURTLE = Path(anatomy.__file__).with_name("cardiovascular.ttl").read_text()


def field(grid, sure=0.7, chances=None, names=NAMES):
    """A block gives its letter `sure`, or what `chances` has, and the rest evenly. _ is no block."""
    letters = [letter for letter in names if letter != "#"]
    blocks = [(x, y, own) for y, line in enumerate(grid.split()) for x, own in enumerate(line) if own != "_"]

    def row(own):
        given = (chances or {}).get(own) or {own: sure}
        return [given.get(each, (1 - sum(given.values())) / (len(letters) - len(given))) for each in letters]

    table = pd.DataFrame([(f"{x},{y}", "f", 100 * x, 100 * y) for x, y, _ in blocks])
    probabilities = np.array([row(own) for *_, own in blocks]).clip(0)
    classes = tuple(names[letter] for letter in letters)
    predicted = np.array(classes, object)[probabilities.argmax(axis=1)]
    table.columns = ["id", "slide", "x", "y"]
    return histozoo.Predictions(table, classes, probabilities, predicted, np.full(len(blocks), "", object))


def corrected(before, *correctors):
    for each in correctors:
        scored = {"scored": ()} if isinstance(each, LiningRule) else {}
        added = each.prepare(before.classes, **scored) if hasattr(each, "prepare") else None
        before = apply_corrector(
            each, type(each).__name__, widen(before, before.classes + tuple(added or ()))
        )
    return before


def drawn(after):
    letters = {name: letter for letter, name in NAMES.items()}
    lines = after.table.assign(letter=[letters[name] for name in after.predicted]).groupby("y")["letter"]
    return " ".join(lines.sum())


def after(grid, *correctors, **options):
    return drawn(corrected(field(grid, **options), *correctors))


def edited(tmp_path, old, new=""):
    assert old in TURTLE
    (tmp_path / "mine.ttl").write_text(TURTLE.replace(old, new))
    return tmp_path / "mine.ttl"


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("HHHH HEVM cc..", "HHHH Hccc cc.."),
        ("VVVV VEMH cc..", "VVVV Vccc cc.."),
        ("EEEc cccc ccVM", "EEEc cccc cccc"),
        ("MMMM MHHH ....", "MMMM Mccc ...."),
    ],
)
def test_in_the_paper_every_other_organ_becomes_loose_tissue(before, expected):
    assert after(before, OrganRule(**PAPER)) == expected


def test_by_default_a_block_takes_its_likeliest_allowed_class():
    chances = {"v": {"V": 0.5, "E": 0.3, "c": 0.2}, "m": {"M": 0.5, "E": 0.1, "c": 0.4}}
    found = corrected(field("EEEE EEvm", chances=chances), OrganRule())
    assert drawn(found) == "EEEE EEEc"
    assert found.probabilities[6] == pytest.approx([0.6, 0, 0, 0, 0.4, 0])
    assert found.reasons.tolist() == [""] * 6 + [
        "OrganRule: the field shows elastic artery, which holds no smooth muscle of a large vein",
        "OrganRule: the field shows elastic artery, which holds no smooth muscle of a muscular artery",
    ]


def test_a_block_with_no_allowed_chance_takes_the_organs_own_tissue():
    assert after("EEEEEEEEEEE EEEEEEEEEEV", OrganRule(), sure=1) == "EEEEEEEEEEE EEEEEEEEEEE"


def test_the_heart_keeps_its_coronaries_but_an_artery_holds_no_heart():
    chances = {"v": {"V": 0.6, "H": 0.4}, "h": {"H": 0.6, "M": 0.4}}
    assert after("HHHH HHMv", OrganRule(), chances=chances) == "HHHH HHMH"
    assert after("MMMM MMMh", OrganRule(), chances=chances) == "MMMM MMMM"


def test_the_paper_counts_blocks_and_the_default_sums_probabilities():
    chances = {"v": {"V": 0.4, "E": 0.35, "c": 0.25}, "E": {"E": 0.79, "c": 0.21}}  # 3 to 2, but 1.2 to 2.63
    assert after("vvvEE", OrganRule(**PAPER), chances=chances) == "VVVcc"
    assert after("vvvEE", OrganRule(), chances=chances) == "EEEEE"


def test_a_tied_count_goes_to_the_surer_organ():
    assert after("EEVV", OrganRule(**PAPER), chances={"V": {"V": 0.9}}) == "ccVV"
    assert after("EEVV", OrganRule(**PAPER), chances={"E": {"E": 0.9}}) == "EEcc"


@pytest.mark.parametrize("options", [PAPER, {}])
@pytest.mark.parametrize("grid", ["EEVV", "VVEE", "cccc ....", "."])
def test_a_full_tie_and_a_field_with_no_muscle_stay_as_they_are(grid, options):
    found = corrected(before := field(grid), OrganRule(**options))
    assert drawn(found) == grid
    assert found.probabilities == pytest.approx(before.probabilities)


def test_two_organs_are_left_alone_unless_the_second_is_faint():
    grid = "MMMMMMMMMM MMMMMMMMVV"
    assert after(grid, OrganRule(), sure=0.8) == grid  # two of twenty are sure
    assert after(grid, OrganRule(**PAPER), sure=0.8) == "MMMMMMMMMM MMMMMMMMcc"
    assert "V" not in after(grid, OrganRule(), sure=0.79)
    assert "V" not in after(grid + " M", OrganRule(), sure=0.8)
    assert after("MMMMVVV", OrganRule(), sure=0.6) == "MMMMVVV"  # none is sure, but it is 2.12 to 2.64


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("...E ...E ...E cccE", "...E ...E ...E cccE"),
        ("...E ...E ...E .ccE", "...# ...# ...# .ccE"),
        (".....V cVVVVV c.....", ".....V cVVVVV c....."),  # ten, but in two regions
        ("..... ..... ccccc EEEEE", "..... ..... ccccc EEEEE"),  # in the adventitia
        ("..... .....", "..... ....."),
        ("..... ..... EMVHc", "..... ..... ####c"),
    ],
)
def test_a_light_region_of_ten_blocks_is_lined_and_one_of_nine_is_not(before, expected):
    assert after(before, LiningRule()) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "....#M ....#M ..##MM ##MMMM"),
        ({"side": "light"}, "...#MM ..##MM ##MMMM MMMMMM"),
        ({"side": "both"}, "...##M ..###M ####MM ##MMMM"),
        ({"connectivity": 8}, "....#M ....#M ..###M ###MMM"),
        ({"min_blocks": 11}, "....MM ....MM ..MMMM MMMMMM"),
    ],
)
def test_the_border_side_connectivity_and_threshold(options, expected):
    assert after("....MM ....MM ..MMMM MMMMMM", LiningRule(**options)) == expected


def test_regions_that_meet_at_a_corner_join_only_by_eight():
    grid = ".....ccccc ccccc..... cccccccccE"
    assert after(grid, LiningRule()) == grid
    assert after(grid, LiningRule(connectivity=8)) == grid[:-1] + "#"


def test_a_gap_in_the_grid_parts_blocks():
    assert "#" not in after("....._E ....._E ....._E", LiningRule())


def test_the_paper_lines_smooth_muscle_only():
    assert after("..... ..... EMVHH", LiningRule(beside="smooth-muscle")) == "..... ..... ###HH"


def test_a_chain_records_each_rule_in_turn():
    before = field("..... ..... EEvEE EEEEE", chances={"v": {"V": 0.6, "E": 0.3, "c": 0.1}})
    found = corrected(before, OrganRule(), LiningRule())
    assert drawn(found) == "..... ..... ##### EEEEE"
    assert found.reasons[12] == (
        "OrganRule: the field shows elastic artery, which holds no smooth muscle of a large vein; "
        "LiningRule: it borders a light region of 10 blocks, and elastic artery is lined by endothelium"
    )
    assert found.probabilities[12] == pytest.approx([0, 0, 0, 0, 0.25, 0, 0.75])


@given(st.integers(0, 10_000), st.sampled_from([4, 8]), st.integers(1, 12))
def test_the_lining_equals_scipys_morphology(seed, connectivity, least):
    letters = np.random.default_rng(seed).choice(list("..Ec"), (7, 9))
    shape = ndimage.generate_binary_structure(2, connectivity // 4)
    regions = ndimage.label(letters == ".", shape)[0]
    lumen = (regions > 0) & (np.bincount(regions.ravel())[regions] >= least)
    expected = np.where(ndimage.binary_dilation(lumen, shape) & (letters == "E"), "#", letters)
    found = after(" ".join(map("".join, letters)), LiningRule(min_blocks=least, connectivity=connectivity))
    assert found == " ".join(map("".join, expected))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (":Epicardium hz:hasPresenceOf obo:UBERON_0001621 .", ""),
        ('"epicardium" ; hz:partOf obo:UBERON_0000948', '"epicardium"'),  # by part-of
        ('"coronary artery" ; rdfs:subClassOf :MuscularArtery', '"coronary artery"'),  # by subclass
    ],
)
def test_without_one_fact_the_heart_loses_its_arteries(tmp_path, old, new):
    chances = {"M": {"M": 0.6, "H": 0.4}}
    assert after("HHHHM", OrganRule(), chances=chances) == "HHHHM"
    assert after("HHHHM", OrganRule(edited(tmp_path, old, new)), chances=chances) == "HHHHH"


@pytest.mark.parametrize(
    ("fact", "expected"),
    [
        (":Endocardium hz:linedBy :Endothelium .", "###H"),
        (":TunicaIntima hz:linedBy :Endothelium .", "EMV#"),
    ],
)
def test_without_one_fact_an_organ_loses_its_lining(tmp_path, fact, expected):
    assert after(".... .... .... EMVH", LiningRule(edited(tmp_path, fact))).split()[-1] == expected


@pytest.mark.parametrize(
    "fact",
    [
        ":LargeVein hz:hasPresenceOf :ElasticArtery .",
        "obo:UBERON_0001638 hz:hasPresenceOf obo:UBERON_0001637 .",
        ":LargeVein rdfs:subClassOf [owl:onProperty hz:hasPresenceOf; owl:someValuesFrom :ElasticArtery].",
        ":Wall obo:BFO_0000050 :LargeVein ; hz:hasPresenceOf :ElasticArtery .",
    ],
)
def test_an_added_fact_counts_however_it_is_written(tmp_path, fact):
    (tmp_path / "more.ttl").write_text("\ufeff" + (TURTLE + fact).replace("\n", "\r\n"))
    assert "E" not in after("VVVVE", OrganRule())
    assert after("VVVVE", OrganRule(tmp_path / "more.ttl")) == "VVVVE"


def test_each_question_is_asked_once_and_names_are_bound_not_pasted(tmp_path, monkeypatch):
    asked, query = [], ontology.Graph.query

    def spy(graph, prepared, initBindings):
        asked.append((id(prepared), *sorted(initBindings.items())))
        return query(graph, prepared, initBindings=initBindings)

    monkeypatch.setattr(ontology.Graph, "query", spy)
    path, names = edited(tmp_path, "# Organs", "# Again"), NAMES | {"c": '" } DROP ALL #'}
    counts = []
    for _ in range(3):
        rule = OrganRule(path)
        corrected(field("..... ..... EEVEE", names=names), rule, LiningRule(path))
        counts.append(len(asked))
    assert counts == [len(set(asked))] * 3
    assert rule.notes_ == ['mine.ttl does not name " } DROP ALL #, which no rule touches.']


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            ":Epicardium hz:hasPresenceOf",
            ":Epicardium nope:has",
            r"mine.ttl cannot be read as Turtle.*line \d+",
        ),
        ("# The human", '<?xml version="1.0"?>', "mine.ttl is XML. Save it in Turtle"),
        ("# Organs", ":a :b " + "[ :b " * 5000, "mine.ttl cannot be read as Turtle"),
        (
            "# Organs",
            ":LargeVein hz:partOf :c0 . "
            + "".join(f":c{at} rdfs:subClassOf :c{at + 1} . " for at in range(2000)),
            "mine.ttl: its classes or parts lie hundreds deep",
        ),
        ("# Organs", "#" * 10_000_001, "at most 10 MB"),
        (":Epicardium hz:hasPresenceOf", ":Epicardium hz:hasPresence", "hasPresence> is none of"),
        ('"LC", "connective"', '"LC", "ea"', "'EA' stands for both"),
        ("hz:Organ", ":Organ", "none of the classes EA, LV, MA, HE, LC, LR is part of one organ"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_ontology_is_refused_with_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        after("EEV", OrganRule(edited(tmp_path, old, new)))


def test_a_misspelt_organ_and_a_field_left_alone_are_noted(tmp_path):
    rule = OrganRule(edited(tmp_path, "hz:partOf :LargeVein", "hz:partOf :LargeVien"))
    assert after("EEMM", rule) == "EEMM"
    assert "LV is part of LargeVien, which is in no organ" in rule.notes_[0]
    assert rule.details_ == {"left_alone": ["f"]}


def test_old_line_ends_and_accents_written_apart_change_nothing(tmp_path):
    text = TURTLE.replace('"LV", "vein"', '"ve\u0301na"').replace("\n", "\r")
    (tmp_path / "mine.ttl").write_bytes(text.encode())
    before = field("EEEEV", names=NAMES | {"V": "V\u00e9na"})
    assert "V\u00e9na" not in corrected(before, OrganRule(tmp_path / "mine.ttl")).predicted
    (tmp_path / "mine.ttl").write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match=r"mine\.ttl: it is not in UTF-8"):
        OrganRule(tmp_path / "mine.ttl")


def test_an_import_is_named_and_not_followed(tmp_path):
    (tmp_path / "other.ttl").write_text(TURTLE + ":LargeVein hz:hasPresenceOf :ElasticArtery .")
    rule = OrganRule(edited(tmp_path, "# Organs", f"[] owl:imports <{(tmp_path / 'other.ttl').as_uri()}> ."))
    assert "E" not in after("VVVVE", rule)
    assert rule.notes_[0].endswith("other.ttl, which is not read.")


def test_neighbours_on_a_worked_grid():
    found = corrected(field("EEE EVE EEc", sure=0.6), Neighbours(connectivity=4, weight=0.75))
    assert found.probabilities[4, :2] == pytest.approx([0.25 * 0.08 + 0.75 * 0.6, 0.25 * 0.6 + 0.75 * 0.08])
    assert drawn(found) == "EEE EEE EEE"
    assert found.reasons[4] == "Neighbours: the 4 around it give EA 0.60"


def test_a_patch_with_no_neighbour_keeps_its_probabilities():
    before = field("EEE___V")
    assert corrected(before, Neighbours()).probabilities[-1] == pytest.approx(before.probabilities[-1])


@given(st.integers(0, 10_000), st.sampled_from([(100, 100), (160, 160), (64, 96)]))
def test_neighbours_equal_a_convolution_in_any_order_of_patches(seed, steps):
    rng = np.random.default_rng(seed)
    chances, order = rng.random((5, 6)), rng.permutation(30)
    rows, columns = np.divmod(order, 6)
    table = pd.DataFrame({"x": 7 + steps[0] * columns, "y": steps[1] * rows})
    own, blank = chances[rows, columns], np.full(30, "", object)
    found = Neighbours().correct(histozoo.Predictions(table, ("a", "b"), np.c_[own, 1 - own], blank, blank))
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1.0]])
    total, count = (ndimage.convolve(each, ring, mode="constant") for each in (chances, np.ones((5, 6))))
    assert found.probabilities[:, 0] == pytest.approx(((chances + total / count) / 2)[rows, columns])


@pytest.mark.parametrize("truth", [0.5, 1, 3])
def test_temperature_finds_a_known_miscalibration_and_changes_no_label(truth):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels[:500] = -1
    chances = np.c_[special.softmax(truth * logits, axis=1), np.zeros(len(logits))]
    predicted = rng.choice(list("abc"), len(logits)).astype(object)
    table = pd.DataFrame({"id": range(20_000)})
    patches = histozoo.Predictions(table, tuple("abcd"), chances, predicted, np.full(20_000, "", object))
    (model := Temperature()).fit(patches, labels)
    found = corrected(patches, model)
    assert model.details_["temperature"] == pytest.approx(truth, rel=0.03)
    assert found.probabilities[:, :3] == pytest.approx(special.softmax(logits, axis=1), abs=0.02)
    assert (found.predicted == predicted).all() and not found.probabilities[:, 3].any()


def test_temperature_stays_finite_on_a_flawless_or_a_certain_check():
    for sure, most in ((0.6, 0.95), (1, 1)):
        before = field("EEEE VVVV", sure=sure)
        (model := Temperature()).fit(before, before.codes)
        assert sure <= corrected(before, model).probabilities.max() <= most
