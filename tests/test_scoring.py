"""Scorers, against scikit-learn's own."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate

import fastloss as fl

from . import processes

_rng = np.random.default_rng(5)
X, WEIGHTS = _rng.standard_normal((150, 4)), _rng.uniform(0.1, 3, 150)
SIGNAL = X[:, 0] - X[:, 1] + _rng.standard_normal(150)
NUMBERS, WORDS = np.digitize(SIGNAL, [-1, 1]), np.array(["owl", "ant", "horse"])
LABELS = {
    "numbers": NUMBERS,
    "from 1": NUMBERS + 1.0,
    "strings": WORDS[NUMBERS],
    "series": pd.Series(WORDS[NUMBERS], _rng.permutation(150)),
    "categories": pd.Series(pd.Categorical.from_codes(NUMBERS, WORDS)),
    "binary": SIGNAL > 0,
    "signs": np.where(SIGNAL > 0, 1, -1),
    "binary strings": WORDS[NUMBERS % 2],
}
FOREST = RandomForestClassifier(4, random_state=0)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("model", [LogisticRegression(), FOREST], ids=["linear", "forest"])
def test_log_loss(labels, model):
    y = LABELS[labels]
    expected = cross_val_score(model, X, y, scoring="neg_log_loss")
    binary = [fl.binary_cross_entropy] * (len(set(y)) == 2)
    for loss in fl.cross_entropy, *binary:
        assert_allclose(cross_val_score(model, X, y, scoring=fl.scorer(loss)), expected, 1e-12)
    found = cross_val_score(model, X, y, scoring=fl.scorer(fl.perplexity))
    assert_allclose(found, -np.exp(-expected), 1e-12)


def negative(metric, **options):
    return metrics.make_scorer(metric, greater_is_better=False, **options)


@pytest.mark.parametrize(
    ("ours", "theirs", "model", "y"),
    [
        (fl.scorer(fl.brier_score), "neg_brier_score", FOREST, LABELS["binary"]),
        (fl.scorer(fl.brier_score), "neg_brier_score", FOREST, LABELS["strings"]),
        (fl.scorer(fl.l2_loss), "neg_mean_squared_error", LinearRegression(), X[:, :2] ** 2),
        (fl.scorer(fl.l1_loss), "neg_mean_absolute_error", FOREST, NUMBERS),
        (
            fl.scorer(fl.l1_loss),
            "neg_mean_absolute_error",
            LinearRegression(),
            pd.DataFrame(SIGNAL),
        ),
        (
            fl.scorer(fl.tweedie_deviance, power=1),
            "neg_mean_poisson_deviance",
            PoissonRegressor(),
            NUMBERS,
        ),
        (
            fl.scorer(fl.hinge_loss),
            negative(metrics.hinge_loss, response_method="decision_function"),
            LogisticRegression(),
            LABELS["binary strings"],
        ),
        (fl.scorer(fl.kl_divergence), "neg_log_loss", LogisticRegression(), LABELS["strings"]),
    ],
)
def test_other_losses(ours, theirs, model, y):
    fitted, given = sklearn.clone(model).fit(X[::2], y[::2]), (X[1::2], y[1::2])
    for weights in None, WEIGHTS[1::2]:
        expected = metrics.get_scorer(theirs)(fitted, *given, sample_weight=weights)
        assert ours(fitted, *given, sample_weight=weights) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("labels", ["numbers", "strings"])
def test_a_fold_that_lacks_a_class(labels):
    y, scorer, every = LABELS[labels], fl.scorer(fl.cross_entropy), np.unique(LABELS[labels])
    some = y != every[1]
    model = LogisticRegression().fit(X, y)
    expected = metrics.log_loss(y[some], model.predict_proba(X[some]), labels=every)
    assert scorer(model, X[some], y[some]) == pytest.approx(-expected, 1e-12)
    model.fit(X[some], y[some])  # Now it gives that class no probability.
    expected = metrics.log_loss(y, padded := np.insert(model.predict_proba(X), 1, 0, axis=1))
    brier = metrics.brier_score_loss(y, padded)
    for loss, options, value in (
        (fl.cross_entropy, {}, expected),
        (fl.cross_entropy, {"clip": 0}, np.inf),
        (fl.brier_score, {}, brier),
    ):
        with pytest.warns(UserWarning, match="probability 0"):
            assert fl.scorer(loss, **options)(model, X, y) == pytest.approx(-value, 1e-12)
    with pytest.raises(ValueError, match="a dict by label"):
        fl.scorer(fl.cross_entropy, class_weight=[1, 2, 3], classes=every)(model, X, y)
    rest = y != every[0]  # These lack a known class too, as labels in another coding would.
    with pytest.raises(ValueError, match="classes= with every label"):
        scorer(model, X[rest], y[rest])
    found = fl.scorer(fl.cross_entropy, classes=every[::-1])(model, X[rest], y[rest])
    assert found == pytest.approx(-metrics.log_loss(y[rest], padded[rest], labels=every), 1e-12)
    with pytest.raises(ValueError, match="is a label, but classes is"):
        fl.scorer(fl.cross_entropy, classes=every[::2])(model, X, y)
    smoothed = partial(fl.cross_entropy, label_smoothing=0.1)
    found = fl.scorer(smoothed, ignore_index=every[1].item())(model, X, y)
    assert found == pytest.approx(fl.scorer(smoothed)(model, X[some], y[some]))


def test_weights_with_and_without_routing():
    y, grid = LABELS["strings"], {"fit_intercept": [False, True]}
    both = {"ours": fl.scorer(fl.cross_entropy), "theirs": metrics.get_scorer("neg_log_loss")}
    search = GridSearchCV(LogisticRegression(), grid, scoring=both, refit="ours")
    weighted = search.fit(X, y, sample_weight=WEIGHTS).cv_results_
    assert_allclose(weighted["mean_test_ours"], weighted["mean_test_theirs"], 1e-12)
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            cross_validate(model, X, y, scoring=both["ours"], params={"sample_weight": WEIGHTS})
        for scorer in both.values():
            scorer.set_score_request(sample_weight=True)
        for scoring, key in (both, "ours"), (both["ours"], "score"):
            search = GridSearchCV(model, grid, scoring=scoring, refit=False)
            routed = search.fit(X, y, sample_weight=WEIGHTS).cv_results_
            assert_allclose(routed[f"mean_test_{key}"], weighted["mean_test_theirs"], 1e-12)


def test_two_jobs_and_a_loss_of_ones_own():
    code = """
        from sklearn.model_selection import GridSearchCV
        from tests.test_scoring import FOREST, NUMBERS, X
        @fl.lang.pointwise
        def square(target, prediction):
            return (target - prediction) ** 2
        scoring = {"a": fl.scorer(fl.cross_entropy), "b": "neg_log_loss"}
        scoring |= {"c": fl.scorer(square), "d": "neg_mean_squared_error"}
        search = GridSearchCV(FOREST, {"max_depth": [2, 9]}, scoring=scoring, refit=False, n_jobs=2)
        a, b, c, d = map(search.fit(X, NUMBERS).cv_results_.get, [f"mean_test_{x}" for x in "abcd"])
        print(np.allclose([a, c], [b, d], 1e-12, 0))
    """
    assert processes.run(code) == "True"


def test_class_weights_and_several_labels():
    y, model = LABELS["strings"], LogisticRegression().fit(X, LABELS["strings"])
    weights = {"owl": 3, "ant": 1, "horse": 0.5}
    each = [weights[label] for label in y]
    expected = metrics.log_loss(y, model.predict_proba(X), sample_weight=each)
    found = fl.scorer(fl.cross_entropy, class_weight=weights)(model, X, y)
    assert found == pytest.approx(-expected)
    forest = sklearn.clone(FOREST).fit(X, marks := X[:, :2] > 0)
    expected = np.mean(list(map(metrics.log_loss, marks.T, forest.predict_proba(X), strict=True)))
    assert fl.scorer(fl.binary_cross_entropy)(forest, X, marks) == pytest.approx(-expected)


def test_columns_with_names_and_a_loss_of_probabilities():
    y, scorer = LABELS["strings"], fl.scorer(fl.cross_entropy)
    model, dummies = LogisticRegression().fit(X, y), pd.get_dummies(y)[WORDS]
    assert scorer(model, X, dummies) == pytest.approx(-metrics.log_loss(y, model.predict_proba(X)))
    with pytest.raises(ValueError, match="but the classes are"):
        scorer(model, X, dummies.rename(columns={"owl": "cat"}))

    @fl.lang.pointwise(prediction=fl.lang.PROBABILITY)
    def square(target, prediction):
        return (target - prediction) ** 2

    given = model.fit(X, y == "owl"), X, y == "owl"
    assert fl.scorer(square)(*given) == pytest.approx(metrics.get_scorer("neg_brier_score")(*given))


def test_slips():
    model, regression = LogisticRegression().fit(X, NUMBERS), LinearRegression().fit(X, SIGNAL)
    raw = SimpleNamespace(predict_proba=model.decision_function)
    for loss, estimator, y, message in (
        (fl.cross_entropy, model, LABELS["strings"], "y holds 'ant', but the classes are"),
        (fl.brier_score, model, NUMBERS + 1, "code y as in training"),
        (fl.brier_score, model, NUMBERS - 1, "code y as in training"),
        (fl.brier_score, model, np.where(X[:, 3] > 1, -1, NUMBERS), "ignore_index"),
        (fl.cross_entropy, model, SIGNAL, "but the classes are"),
        (fl.cross_entropy, model, np.where(NUMBERS, NUMBERS, np.nan), "y holds None"),
        (fl.cross_entropy, model, NUMBERS[:1], "1 samples"),
        (fl.binary_cross_entropy, model, NUMBERS, "needs two classes"),
        (fl.cross_entropy, regression, SIGNAL, "scores predict_proba"),
        (fl.cross_entropy, raw, NUMBERS, "raw scores"),
        (fl.l2_loss, regression, X, "shapes must be equal"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fl.scorer(loss)(estimator, X, y)
    with pytest.raises(ValueError, match="class_weight"):
        fl.scorer(fl.cross_entropy, class_weight={"cat": 2})(model, X, NUMBERS)
