import tomllib
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from histozoo import Head, InputError, Recipe
from histozoo.api.recipe import Step, parse, shorthand
from histozoo.harness.options import bind


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("resnet50", [("resnet50", {})]),
        ("a:x=1,y=two + b", [("a", {"x": "1", "y": "two"}), ("b", {})]),
        ("svm:C=1e+3+knn", [("svm", {"C": "1e+3"}), ("knn", {})]),
        ("a:x=3+1aurent/vit", [("a", {"x": "3"}), ("1aurent/vit", {})]),
        ("a:top=2+,low=1+", [("a", {"top": "2+", "low": "1+"})]),
        (r"C:\models\vit:stages=-4..-1", [(r"C:\models\vit", {"stages": "-4..-1"})]),
        ("'my+model':weights='a,b.pt'", [("my+model", {"weights": "a,b.pt"})]),
    ],
)
def test_shorthand_is_parsed(text, steps):
    assert parse(text) == [Step(*step) for step in steps]


@pytest.mark.parametrize("text", ["a+", "+a", "a++b", "a:x=1,y", "a:x=", "a:x=1,x=2"])
def test_broken_shorthand_is_refused(text):
    with pytest.raises(InputError):
        parse(text)


TEXT = st.text("ab1e+,:= '/\\.", min_size=1)


@given(st.lists(st.tuples(TEXT, st.dictionaries(st.sampled_from(["x", "size_px"]), TEXT)), min_size=1))
def test_a_tree_survives_its_shorthand(steps):
    assert parse(shorthand([{"name": name, **options} for name, options in steps])) == [
        Step(*s) for s in steps
    ]


def test_a_recipe_can_be_toml():
    tree = tomllib.loads('backbone = [{name = "resnet50", mean = [0.5, 0.4, 0.3]}, "lbp"]\nhead = "knn:k=3"')
    assert Recipe.from_tree(tree) == Recipe("resnet50:mean=0.5/0.4/0.3+lbp", head="knn:k=3")
    with pytest.raises(InputError, match="Did you mean 'backbone'"):
        Recipe.from_tree({"backbones": "lbp"})


def make(
    n_trees: "int | None" = 1,  # noqa: UP037 (as under `from __future__ import annotations`)
    on: bool = True,
    kind: Literal["a", "b"] = "a",
    file: Path = Path(),
    loose=0,
    name: str = "",
):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("n-trees", "5", 5),
        ("n_trees", "none", None),
        ("on", "False", False),
        ("loose", "0.5", 0.5),
        ("loose", "Gini", "Gini"),
        ("name", "007", "007"),
    ],
)
def test_options_take_their_annotated_type(key, text, value):
    (got,) = bind(Head("h", make), {key: text}).values()
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("ntrees", "5", "Did you mean 'n_trees'"),
        ("n_trees", "1.5", "a whole number"),
        ("on", "maybe", "true or false"),
        ("kind", "c", "one of a, b"),
        ("file", "nowhere", "a file that exists"),
    ],
)
def test_bad_options_say_what_was_expected(key, text, message):
    with pytest.raises(InputError, match=message):
        bind(Head("h", make), {key: text})
