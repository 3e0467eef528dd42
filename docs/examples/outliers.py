"""Fit a line through data with outliers by L1 and by L2 loss. Usage: outliers.py [PICTURE]"""

import sys
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import fastloss as fl

rng = np.random.default_rng(0)
x = np.linspace(0, 10, 80)
y = 2 * x + 1 + rng.normal(0, 0.6, len(x))
outliers = np.arange(58, 80, 2)
y[outliers] -= rng.uniform(12, 20, len(outliers))
design = np.column_stack([x, np.ones_like(x)])


def fit(loss: Callable) -> np.ndarray:
    def objective(line: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = fl.value_and_grad(loss, y, design @ line, reduction="mean")
        return value, gradient @ design

    return minimize(objective, np.zeros(2), jac=True, method="L-BFGS-B").x


lines = {"L1": fit(fl.l1_loss), "L2": fit(fl.l2_loss)}
figure = Figure((6.4, 4), layout="constrained")
axes = figure.add_subplot(
    title="Outliers move the L2 fit, and not the L1 fit", xlabel="x", ylabel="y"
)
axes.scatter(np.delete(x, outliers), np.delete(y, outliers), 12, "grey", label="y = 2x + 1 + noise")
axes.scatter(x[outliers], y[outliers], 24, "black", marker="x", label="outliers")
for name, line in lines.items():
    print(label := f"{name}: y = {line[0]:.2f}x + {line[1]:.2f}")
    axes.plot(x, design @ line, label=label)
axes.legend(frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "outliers.png")

np.testing.assert_allclose(lines["L2"], np.polyfit(x, y, 1), rtol=1e-4)
assert abs(lines["L1"][0] - 2) < 0.15 < 0.5 < abs(lines["L2"][0] - 2)
