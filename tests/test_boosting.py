"""Custom objectives, against the libraries' own."""

import pickle
from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import special

import fastloss as fl
from fastloss import lang

ROUNDS = 8
_rng = np.random.default_rng(3)
X, WEIGHTS = _rng.standard_normal((600, 5)), _rng.uniform(0.2, 3, 600)
SIGNAL = X[:, 0] - X[:, 1] * X[:, 2] + _rng.standard_normal(600) / 3
# The loss, its labels, and the built-in objectives of LightGBM and XGBoost.
TASKS = {
    "binary": (fl.binary_cross_entropy, (SIGNAL > 0) * 1, "binary", "binary:logistic"),
    "multiclass": (
        fl.cross_entropy,
        np.digitize(SIGNAL, [-1, 0, 1]),
        "multiclass",
        "multi:softprob",
    ),
    "l2": (fl.l2_loss, SIGNAL, "regression", "reg:squarederror"),
    "poisson": (
        partial(fl.tweedie_deviance, power=1),
        _rng.poisson(np.exp(SIGNAL / 2)),
        "poisson",
        "count:poisson",
    ),
    "tweedie": (partial(fl.tweedie_deviance, power=1.5), SIGNAL.clip(0), "tweedie", "reg:tweedie"),
    "gamma": (partial(fl.tweedie_deviance, power=2), np.exp(SIGNAL / 2), "gamma", "reg:gamma"),
}


def lightgbm(objective, task, y, weights, native):
    options = {"objective": objective, "verbose": -1, "boost_from_average": False, "n_jobs": 1}
    if native:
        options |= {"num_class": 4} if task == "multiclass" else {}
        model = lgb.train(options, lgb.Dataset(X, y, weight=weights), ROUNDS)
    else:
        kind = lgb.LGBMClassifier if task in ("binary", "multiclass") else lgb.LGBMRegressor
        model = kind(n_estimators=ROUNDS, **options).fit(X, y, sample_weight=weights)
    return model.predict(X, raw_score=True)


def xgboost(objective, task, y, weights, native):
    start = np.zeros((len(X), 4) if task == "multiclass" else len(X))
    options = {"max_depth": 3, "n_jobs": 1}
    if native:
        data, own = xgb.DMatrix(X, y, weight=weights, base_margin=start), callable(objective)
        options |= {"num_class": 4} if task == "multiclass" else {}
        options |= {} if own else {"objective": objective}
        model = xgb.train(options, data, ROUNDS, obj=objective if own else None)
        return model.predict(data, output_margin=True)
    kind = xgb.XGBClassifier if task in ("binary", "multiclass") else xgb.XGBRegressor
    model = kind(objective=objective, n_estimators=ROUNDS, **options)
    model.fit(X, y, sample_weight=weights, base_margin=start)
    return model.predict(X, output_margin=True, base_margin=start)


libraries = pytest.mark.parametrize("train", [lightgbm, xgboost])
interfaces = pytest.mark.parametrize("native", [True, False], ids=["native", "sklearn"])


@libraries
@interfaces
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.exhaustive(keep=8)
def test_the_built_in_objectives_are_reproduced(train, native, weights, task):
    loss, y, *names = TASKS[task]
    expected = train(names[train is xgboost], task, y, weights, native)
    assert expected.std() > 0.1
    found = train(fl.boosting_objective(loss), task, y, weights, native)
    assert_allclose(found, expected, atol=1e-5)


@lang.pointwise
def cauchy(target, prediction):
    return lang.log1p((prediction - target) ** 2)


@libraries
@pytest.mark.parametrize(
    ("loss", "task"),
    [
        (partial(fl.binary_cross_entropy, gamma=2), "binary"),
        (partial(fl.cross_entropy, gamma=2), "multiclass"),
        (cauchy, "l2"),
        (fl.l1_loss, "l2"),
        (fl.hinge_loss, "binary"),
        (fl.js_divergence, "multiclass"),
    ],
    ids=["focal", "focal classes", "concave", "linear", "hinge", "without labels"],
)
@pytest.mark.exhaustive(keep=4)
def test_other_losses_train(train, loss, task):
    y, objective = TASKS[task][1], pickle.loads(pickle.dumps(fl.boosting_objective(loss)))
    scores = train(objective, task, y, WEIGHTS, native=False)
    if task == "l2":
        assert abs(scores - y).mean() < 0.8 * abs(y).mean()
    else:
        assert ((scores > 0 if task == "binary" else scores.argmax(1)) == y).mean() > 0.7


def test_the_hessian_is_positive():
    errors, weights = np.array([0, 1, 3, 3.0]), np.array([1, 2, 1, 0])
    grad, hessian = fl.boosting_objective(cauchy)(np.zeros(4), errors, weights, None)
    assert_allclose(grad, [0, 2, 0.6, 0], 1e-6)
    assert_allclose(hessian, [2, 2, 0.16, 1e-16], 1e-6)  # At 1 it is flat, and at 3 concave.


def test_several_targets_and_soft_labels():
    scores, chances = X[:, :3], special.softmax(X[:, 2:], 1)
    data = xgb.DMatrix(X, chances, weight=WEIGHTS)
    for loss, predicted in (fl.l2_loss, scores), (fl.cross_entropy, special.softmax(scores, 1)):
        grad, _ = fl.boosting_objective(loss)(scores, data)
        assert_allclose(grad, (predicted - chances) * WEIGHTS[:, None], 1e-5, 1e-6)


def test_slips():
    for call, message in (
        (lambda: fl.boosting_objective(fl.cross_entropy)([0, 1], [0.0, 0.0]), "set its num_class"),
        (lambda: fl.boosting_objective(fl.l2_loss)([0, 1], X[:2, :2]), "use cross_entropy"),
        (lambda: fl.boosting_objective(fl.binary_cross_entropy)([-1], [0.0]), "between 0 and 1"),
        (lambda: fl.boosting_objective(fl.js_divergence)([0, 2], X[:2, :2]), r"labels\[1\] is 2"),
        (lambda: fl.boosting_objective(fl.l2_loss, reduction="mean"), "takes no reduction"),
        (lambda: fl.boosting_objective(fl.entropy), "a truth and a prediction"),
        (lambda: fl.boosting_objective(fl.l2_loss, gamma=2), "no option 'gamma'"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
