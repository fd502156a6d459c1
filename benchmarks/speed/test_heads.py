"""Tuned heads on Kather's ResNet-50 features, and the same search in scikit-learn."""

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import histozoo
from histozoo_plugins import heads
from histozoo_plugins.heads.base import TunedHead


def run(data, head):
    return histozoo.run("classify", data / "kather2016.csv", backbone="resnet50", head=head, out=head)


@pytest.mark.parametrize("head", ["logistic", "linear-svm", "rbf-svm", "knn"])
def test_five_tuned_folds(head, data, once):
    run(data, "knn:k=1")  # caches the features
    once(f"heads: {head}, five folds", run, data, head)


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
