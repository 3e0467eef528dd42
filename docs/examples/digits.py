"""Logistic regression on scikit-learn's digits: minimise cross-entropy plus an L2 penalty."""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import fastloss as fl

images, labels = load_digits(return_X_y=True)
features = np.column_stack([images / 16, np.ones(len(images))])
strength = 1 / (2 * len(labels))  # LogisticRegression's C=1, for a mean loss.


def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
    weights = flat.reshape(-1, 10)
    logits = fl.Logits(features @ weights)
    loss, by_logits = fl.value_and_grad(fl.cross_entropy, labels, logits, reduction="mean")
    cost, by_weights = fl.value_and_grad(fl.penalty, weights[:-1], l2=strength)  # Not the bias.
    gradient = features.T @ by_logits
    gradient[:-1] += by_weights
    return loss + cost, gradient.ravel()


stop = {"ftol": 0, "gtol": 1e-9}
start = np.zeros(features.shape[1] * 10)
weights = minimize(objective, start, jac=True, method="L-BFGS-B", options=stop).x.reshape(-1, 10)
model = LogisticRegression(solver="newton-cg", tol=1e-10).fit(images / 16, labels)

fits = {
    "fastloss": (features @ weights, weights[:-1]),
    "scikit-learn": (model.decision_function(images / 16), model.coef_),
}
for name, (logits, theta) in fits.items():
    risk = fl.structural_risk(fl.cross_entropy, labels, fl.Logits(logits), theta, l2=strength)
    print(f"{name:<13} risk {risk:.10f}, accuracy {np.mean(logits.argmax(-1) == labels):.4f}")
np.testing.assert_allclose(weights[:-1].T, model.coef_, atol=1e-4)
