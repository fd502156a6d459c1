"""Tuned heads on Kather's ResNet-50 features, and the same search in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import histozoo
from histozoo_plugins import heads
from histozoo_plugins.heads.base import TunedHead
from histozoo_plugins.selectors.sparse import L1Select


def run(data, head):
    return histozoo.run("classify", data / "kather2016.csv", backbone="resnet50", head=head, out=head)


@pytest.mark.parametrize("head", ["logistic", "linear-svm", "rbf-svm", "ecoc-svm", "knn"])
def test_five_tuned_folds(head, data, once):
    run(data, "knn:k=1")  # caches the features
    once(f"heads: {head}, five folds", run, data, head)


def test_a_grid_beside_its_forward_passes(data, forget, once, process, figure):
    backbones = ("resnet18", "resnet50", "facebook/dinov2-small")
    words = ("-m", "histozoo", "run", "classify", *(f"--backbone={name}" for name in backbones))
    process(*words[:3], "demo", *words[4:], "--dry-run")
    forget("features")
    words += ("--data", data / "kather2016.csv", "--fractions", "0.1,0.25,0.5,1")
    once("grid: 36 rows", process, *words, "--head=logistic", "--head=linear-svm", "--head=knn", name="grid")
    results = histozoo.leaderboard("histozoo-results").results.values()
    passes = {each["recipe"]["backbone"]: each["seconds"]["features"] for each in results}
    figure("grid: its three forward passes, s", sum(passes[name] for name in backbones))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("who", ["histozoo", "scikit-learn"])
def test_one_logistic_search(who, data, once, monkeypatch):
    folds, fit = [], TunedHead.fit

    def keep(self, X, y, inner_folds):
        folds.append((X, y, inner_folds))
        return fit(self, X, y, inner_folds)

    with monkeypatch.context() as patch:
        patch.setattr(TunedHead, "fit", keep)
        run(data, "knn")
    X, y, inner_folds = folds[0]
    if who == "histozoo":
        once("heads: one fold, logistic", heads.logistic().fit, X, y, inner_folds)
    else:  # only as far along the grid as ours goes on this data
        search = LogisticRegressionCV(
            Cs=10 ** np.arange(-5, -1.4, 0.5), cv=inner_folds, class_weight="balanced"
        )
        with threadpool_limits(1), parallel_config("threading", n_jobs=-1):  # its best: a core a fold
            once("heads: one fold, LogisticRegressionCV", search.fit, StandardScaler().fit_transform(X), y)


def test_feat_concat_at_the_papers_size(data, once, figure, monkeypatch):
    """8,400 by 4,992, from six views of 1,400 real tiles. Small inputs keep the widths and save the wait."""
    table = pd.read_csv(data / "kather2016.csv").query("label >= '03' and label < '08'")
    table = pd.DataFrame({"path": [str(data / path) for path in table["path"]], "label": table["label"]})
    table = table.sample(1405, random_state=0).assign(split=["train"] * 1400 + ["test"] * 5)
    fit = L1Select.fit

    def timed(self, X, y, inner_folds):
        assert X.shape == (8400, 4992)
        return once("heads: l1-select, 8,400 by 4,992", fit, self, X, y, inner_folds)

    monkeypatch.setattr(L1Select, "fit", timed)
    backbone = "densenet201:size_px=64+resnet50:size_px=64+resnet50:size_px=96,stages=3"
    board = histozoo.run(
        "classify", table, backbone=backbone, transform="six-views", head="l1-select+ecoc-svm", baseline=False
    )
    (result,) = board.results.values()
    figure("heads: l1-select+ecoc-svm, s", result["seconds"]["fit"])
