"""`plugin new`, `plugin check` and `--plugin`."""

import runpy
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

import histozoo
from helpers import invoke, only_row, python
from histozoo import InputError
from histozoo.api.records import BY_KIND

NETWORK = """
    import histozoo, torch
    from torch import nn

    class Centred(nn.Module):
        def forward(self, maps):
            return maps - maps.mean(dim=0)

    class Stubborn(nn.Dropout):
        def train(self, mode=True):
            return self

    def network():
        model = nn.Sequential(nn.Conv2d(3, 4, 3), {layer}, nn.Conv2d(4, 4, 3))
        named = model.named_parameters()
        state = {{name: torch.linspace(-1, 1, own.numel()).view_as(own) for name, own in named}}
        model.load_state_dict(dict(list(state.items())[:{loaded}]), strict=False)
        return model{end}

    @histozoo.hookimpl
    def histozoo_backbones():
        return [histozoo.Backbone("mine", network=network, size_px=16, mean=(0.5,), std=(0.25,))]
"""
FUNCTION = """
    import histozoo, numpy as np

    @histozoo.hookimpl
    def histozoo_backbones():
        return [histozoo.Backbone("mine", function=lambda image: {})]
"""


@pytest.fixture(autouse=True)
def forget_files(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [
        name for name, own in sys.modules.items() if str(tmp_path) in str(vars(own).get("__file__"))
    ]:
        del sys.modules[name]


def write(source, name="my_model.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


@pytest.mark.parametrize("kind", BY_KIND)
def test_a_new_plugin_of_each_kind_passes_its_own_test(kind):
    assert "histozoo plugin check my-own" in invoke("plugin", "new", "my-own", "--kind", kind).output
    runpy.run_path("my-own/test_my_own_plugin.py")["test_it_meets_its_contract"]()
    project = tomllib.loads(Path("my-own/pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"histozoo": {"my_own_plugin": "my_own_plugin"}}


@pytest.mark.parametrize(
    ("name", "message"), [("lbp", "already has"), ("../x", "cannot name"), ("old", "is there")]
)
def test_plugin_new_overwrites_and_shadows_nothing(name, message):
    Path("old").mkdir(), Path("old/pyproject.toml").write_text("mine")
    with pytest.raises(InputError, match=message):
        histozoo.new_plugin(name)
    assert [path.read_text() for path in Path("old").iterdir()] == ["mine"]


def test_a_sound_network_meets_every_clause():
    checked = histozoo.check_plugin(
        "mine", plugin=write(NETWORK.format(layer="nn.Dropout()", loaded=4, end=".eval()"))
    )
    assert [each.name for each in checked.clauses if each.is_met] == [
        "weights",
        "mode",
        "shape",
        "finite",
        "determinism",
        "batch",
        "graph",
        "speed",
    ]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (NETWORK.format(layer="nn.BatchNorm2d(4)", loaded=6, end=""), "BatchNorm2d is left in training mode"),
        (NETWORK.format(layer="Stubborn()", loaded=4, end=".eval()"), "Stubborn stays in training mode"),
        (
            NETWORK.format(layer="nn.Tanh()", loaded=2, end=".eval()"),
            "2 of its 4 tensors are drawn at random",
        ),
        (NETWORK.format(layer="Centred()", loaded=4, end=".eval()"), "depend on the others in its batch"),
        (FUNCTION.format("np.random.rand(3)"), "other features each time"),
        (FUNCTION.format("image[0]"), "the same number of features"),
        (FUNCTION.format("[image.mean() if image.any() else np.nan]"), "NaN or infinity for a black tile"),
    ],
    ids=["training", "stubborn", "half", "mixing", "random", "ragged", "nan"],
)
def test_a_faulty_backbone_fails_with_the_reason(source, reason):
    outcome = invoke("plugin", "check", "mine", "--plugin", write(source))
    assert outcome.exit_code == 1 and reason in outcome.output


def test_a_head_that_ignores_the_seed_fails():
    source = """
        import histozoo, numpy as np

        class Dice:
            def fit(self, X, y): pass
            def predict(self, X): return np.random.default_rng().integers(2, size=len(X))

        histozoo_heads = histozoo.hookimpl(lambda: [histozoo.Head("dice", Dice)])
    """
    assert [each.name for each in histozoo.check_plugin("dice", plugin=write(source)).failures] == [
        "determinism"
    ]


@pytest.mark.parametrize(
    "name", ["lbp", "macenko", "cascade-svm", "neighbours", "smoothed-max", "vote", "lora:epochs=1"]
)
def test_built_in_plugins_meet_their_contracts(name):
    assert not histozoo.check_plugin(name).failures


def test_a_file_is_a_plugin_and_editing_it_makes_new_features(table):
    for body in ("image.mean(axis=(0, 1))", "[0.0]"):
        words = ["run", "classify", "--data", table, "-b", "mine", "--plugin", write(FUNCTION.format(body))]
        assert python("-B", "-m", "histozoo", *words, "--no-baseline").returncode == 0
    board = histozoo.leaderboard("histozoo-results")
    assert board.to_pandas()["accuracy"].tolist() == [0.5, 1]  # the earlier code is last
    latest = board.results[board.to_pandas()["row"][0]]
    assert invoke(*shlex.split(latest["command"])[1:], "--out", "again").exit_code == 0
    assert only_row(histozoo.leaderboard("again"))[0]["row"] == latest["row"]
    assert "mine" in invoke("list", "backbones", "--plugin", "my_model.py").output
    assert invoke("embed", table, "-b", "mine", "--plugin", "my_model.py").exit_code == 0


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("broken.py", "import no_such_module", "broken.py did not load: ModuleNotFoundError"),
        ("empty.py", "", "no function marked"),
        ("json.py", "", "another module is named json"),
        ("absent.py", None, "no Python file"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(table, name, source, message):
    with pytest.raises(InputError, match=message):
        histozoo.run(
            "classify", table, backbone="lbp", plugin=name if source is None else write(source, name)
        )
