"""One row for each loss that has all the options of its kind, with its textbook formulas.

A row enrols its loss in the tests and the benchmarks. Nothing here shares code with the package.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mpmath as mp

DISTRIBUTION = "distribution"


class Row(NamedTuple):
    name: str
    # What each array holds: a DISTRIBUTION, or values, bits, signs, chances, amounts or deviations.
    operands: tuple[str, ...]
    # One element's term in mpmath. Of distributions, it takes the probabilities' logarithms.
    exact: Callable[..., Any]
    # The same for arrays, after a module with NumPy's names. It takes probabilities.
    numpy: Callable[..., Any]
    # The value, from mpmath or such a module, and the sum of a row's terms.
    finish: Callable[[Any, Any], Any] = lambda xp, total: total
    parameters: Mapping[str, float] = {}  # torch.compile cannot trace a frozendict.
    atol: tuple[float, float] = 1e-30, 1e-30  # As documented, for float32 and float64.

    @property
    def is_rowwise(self) -> bool:
        return self.operands[0] == DISTRIBUTION


def _expected(log_p: Any, value: Any) -> Any:
    return 0 if log_p == -mp.inf else mp.exp(log_p) * value


def _js(a: Any, b: Any) -> Any:
    middle = mp.log((mp.exp(a) + mp.exp(b)) / 2)
    return 0 if a == b else (_expected(a, a - middle) + _expected(b, b - middle)) / 2


def tweedie(y: Any, mean: Any, power: Any) -> Any:
    with mp.extradps(700):  # Its terms cancel, and may be as large as 1e600.
        a, b = 2 - mp.mpf(power), 1 - mp.mpf(power)
        if power == 0:
            return (y - mean) ** 2
        if power == 1:
            return 2 * ((y * mp.log(y / mean) if y else 0) - y + mean)
        if power == 2:
            return 2 * (mp.log(mean / y) + y / mean - 1)
        return 2 * (max(y, 0) ** a / (a * b) - y * mean**b / b + mean**a / a)


def renyi(a: Any, b: Any, alpha: Any) -> Any:
    return 0 if a == -mp.inf else mp.exp(alpha * a + (1 - mp.mpf(alpha)) * b)


ONE, TWO, VALUES = (DISTRIBUTION,), (DISTRIBUTION,) * 2, ("values",) * 2
ROWS = [
    Row("entropy", ONE, lambda a: _expected(a, -a), lambda xp, p: -p * xp.log(p)),
    Row("cross_entropy", TWO, lambda a, b: _expected(a, -b), lambda xp, p, q: -p * xp.log(q)),
    Row(
        "kl_divergence",
        TWO,
        lambda a, b: _expected(a, a - b),
        lambda xp, p, q: p * xp.log(p / q),
        atol=(1e-14, 1e-18),
    ),
    Row(
        "js_divergence",
        TWO,
        _js,
        lambda xp, p, q: (p * xp.log(2 * p / (p + q)) + q * xp.log(2 * q / (p + q))) / 2,
        atol=(1e-14, 1e-18),
    ),
    Row("l1_loss", VALUES, lambda t, y: abs(t - y), lambda xp, t, y: abs(t - y)),
    Row("l2_loss", VALUES, lambda t, y: (t - y) ** 2, lambda xp, t, y: (t - y) ** 2),
    Row(
        "binary_cross_entropy",
        ("bits", "chances"),
        lambda t, y: -(t * mp.log(y) if t else 0) - ((1 - t) * mp.log1p(-y) if t != 1 else 0),
        lambda xp, t, y: -(t * xp.log(y) + (1 - t) * xp.log1p(-y)),
    ),
    Row(
        "gaussian_kl",
        ("values", "deviations") * 2,
        lambda a, s, b, t: mp.log(t / s) + (s**2 + (a - b) ** 2) / (2 * t**2) - 0.5,
        lambda xp, a, s, b, t: xp.log(t / s) + (s**2 + (a - b) ** 2) / (2 * t**2) - 0.5,
    ),
    Row(
        "huber_loss",
        VALUES,
        lambda t, y, delta: (
            (t - y) ** 2 / 2 if abs(t - y) <= delta else delta * (abs(t - y) - delta / 2)
        ),
        lambda xp, t, y, delta: xp.where(
            abs(t - y) <= delta, (t - y) ** 2 / 2, delta * (abs(t - y) - delta / 2)
        ),
        parameters={"delta": 0.7},
    ),
    Row(
        "hellinger_distance",
        TWO,
        lambda a, b: (mp.exp(a / 2) - mp.exp(b / 2)) ** 2 / 2,
        lambda xp, p, q: (xp.sqrt(p) - xp.sqrt(q)) ** 2 / 2,
        finish=lambda xp, total: xp.sqrt(total),
        atol=(1e-14, 1e-15),
    ),
    Row(
        "total_variation",
        TWO,
        lambda a, b: abs(mp.exp(a) - mp.exp(b)) / 2,
        lambda xp, p, q: abs(p - q) / 2,
        atol=(1e-14, 1e-15),
    ),
    Row(
        "jeffreys_divergence",
        TWO,
        lambda a, b: 0 if a == b else (mp.exp(a) - mp.exp(b)) * (a - b),
        lambda xp, p, q: (p - q) * xp.log(p / q),
        atol=(1e-14, 1e-18),
    ),
    Row(
        "brier_score",
        TWO,
        lambda a, b: (mp.exp(a) - mp.exp(b)) ** 2,
        lambda xp, p, q: (p - q) ** 2,
        atol=(1e-14, 1e-18),
    ),
    Row(
        "renyi_entropy",
        ONE,
        lambda a, alpha: renyi(a, 0, alpha),
        lambda xp, p, alpha: p**alpha,
        finish=lambda xp, total: xp.log(total) / (1 - 0.625),
        parameters={"alpha": 0.625},
    ),
    Row(
        "renyi_divergence",
        TWO,
        renyi,
        lambda xp, p, q, alpha: p * (p / q) ** (alpha - 1),
        finish=lambda xp, total: xp.log(total) / (1.75 - 1),
        parameters={"alpha": 1.75},
        atol=(1e-14, 1e-15),
    ),
    Row(
        "pinball_loss",
        VALUES,
        lambda t, y, quantile: max(quantile * (t - y), (1 - mp.mpf(quantile)) * (y - t)),
        lambda xp, t, y, quantile: xp.maximum(quantile * (t - y), (quantile - 1) * (t - y)),
        parameters={"quantile": 0.3},
    ),
    Row(
        "log_cosh_loss",
        VALUES,
        lambda t, y: mp.log(mp.cosh(t - y)),
        lambda xp, t, y: xp.logaddexp(t - y, y - t) - 0.6931471805599453,
    ),
    Row(
        "hinge_loss",
        ("signs", "values"),
        lambda t, y: max(mp.mpf(0), 1 - t * y),
        lambda xp, t, y: xp.where(t * y < 1, 1 - t * y, 0.0),
    ),
    Row(
        "sampled_kl",
        VALUES,
        lambda a, b: mp.expm1(b - a) - (b - a),
        lambda xp, a, b: xp.expm1(b - a) - (b - a),
    ),
    Row(
        "tweedie_deviance",
        ("amounts", "deviations"),
        tweedie,
        lambda xp, y, mean, power: (
            2 * y ** (2 - power) / ((1 - power) * (2 - power))
            + 2 * mean ** (1 - power) * (mean / (2 - power) - y / (1 - power))
        ),
        parameters={"power": 1.625},
    ),
]
TABLE = {row.name: row for row in ROWS}
MEASURES = [row.name for row in ROWS if row.is_rowwise]
POINTWISE = [row.name for row in ROWS if not row.is_rowwise]
