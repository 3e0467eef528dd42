"""Print fastloss/_codegen/simd/coefficients.py: minimax polynomials for exp, log and JS."""

from collections.abc import Callable

import mpmath as mp
import numpy as np

Function = Callable[[mp.mpf], mp.mpf]
HEADER = '''"""Minimax polynomials, highest power first. ci/fit_coefficients.py writes this."""

from typing import NamedTuple


class Fit(NamedTuple):
    error: float  # The largest error that the rounded coefficients cause.
    coefficients: tuple[float, ...]


Polynomial = dict[int, Fit]  # By the bits of the float type.'''


def fit(goal: Function, weight: Function, span: tuple, degree: int, bits: int) -> tuple:
    """Lawson's iteration: least squares, reweighted until the weighted error is level."""
    low, high = map(mp.mpf, span)
    points = [low + (high - low) * (1 - mp.cospi((k + 0.5) / 96)) / 2 for k in range(96)]
    powers = np.array([[weight(x) * x**n for n in range(degree, -1, -1)] for x in points])
    values = np.array([weight(x) * goal(x) for x in points])
    emphasis = np.array([mp.mpf(1)] * len(points))
    for _ in range(20):
        weighted = powers.T * emphasis
        best = mp.lu_solve(mp.matrix((weighted @ powers).tolist()), list(weighted @ values))
        emphasis = emphasis * abs(powers @ np.array(list(best)) - values)
        emphasis /= emphasis.sum()
    rounded = [float(np.dtype(f"float{bits}").type(float(c))) for c in best]
    return float(max(abs(powers @ np.array(rounded, object) - values))), rounded


def fit_js(degree: int, bits: int) -> tuple:
    """Two monic polynomials. Each round is linear, with the last denominator in the weights."""
    count = 14 * degree
    gaps = [(16 + 7 * bits // 8) * (mp.mpf(k + 0.5) / count) ** 1.6 for k in range(count)]
    values = np.array([js_over_squared_gap(gap) for gap in gaps])
    powers = np.array([[(2 * mp.cosh(g / 4)) ** n for n in range(degree, -1, -1)] for g in gaps])
    # The quotient is (values - 1) / 2, which falls as 1 / z².
    wanted, above = (values - 1) / 2, powers[:, 2:]
    system = np.hstack([above[:, 1:], -powers[:, 1:] * wanted[:, None]])
    emphasis, below, found = np.array([mp.mpf(1)] * count), powers[:, 0], []
    for turn in range(16):
        weighted = system.T * (emphasis / (below * values) ** 2)
        right = list(weighted @ (wanted * powers[:, 0] - above[:, 0]))
        best = list(mp.lu_solve(mp.matrix((weighted @ system).tolist()), right))
        below = powers @ [1, *best[degree - 2 :]]
        if turn > 2:
            emphasis = emphasis * abs(above @ [1, *best[: degree - 2]] / below - wanted) / values
            emphasis /= emphasis.sum()
        rounded = [float(np.dtype(f"float{bits}").type(float(c))) for c in best]
        top, bottom = [1.0, *rounded[: degree - 2]], [1.0, *rounded[degree - 2 :]]
        errors = 2 * abs(above @ top / (powers @ bottom) - wanted) / values
        found.append((float(max(errors)), top, bottom))
    return min(found)


def js_over_squared_gap(log_ratio: mp.mpf) -> mp.mpf:
    p, q = 1 / (1 + mp.exp(-log_ratio)), 1 / (1 + mp.exp(log_ratio))
    return (p * mp.log(2 * p) + q * mp.log(2 * q)) / mp.ln2 / (mp.sqrt(p) - mp.sqrt(q)) ** 2


def exp_tail(r: mp.mpf) -> mp.mpf:
    return (mp.expm1(r) - r) / r**2


def atanh_tail(square: mp.mpf) -> mp.mpf:
    s = mp.sqrt(square)
    return 2 * (mp.atanh(s) - s) / s**3


# name: (meaning, function, weight of its error, interval, degree by float size)
FITS = {
    "EXP_TAIL": (
        "exp(r) = 1 + r + r²·P(r) for |r| ≤ 0.35. The error is that of exp.",
        exp_tail,
        lambda r: r**2 / mp.exp(r),
        (-0.35, 0.35),
        {32: 3, 64: 7},
    ),
    "EXP_REMAINDER": (
        "The same, where the error is that of exp(r) - 1 - r.",
        exp_tail,
        lambda r: 1 / exp_tail(r),
        (-0.35, 0.35),
        {32: 4, 64: 9},
    ),
    "ATANH_TAIL": (
        "log((1 + s) / (1 - s)) = 2s + s³·P(s²) for |s| ≤ 0.2. The error is relative to 2s².",
        atanh_tail,
        lambda square: mp.sqrt(square) / 2,
        (0, 0.04),
        {32: 2, 64: 6},
    ),
    "LOG2_SERIES": (
        "log₂((1 + s) / (1 - s)) = s·P(s²) for |s| ≤ 0.172. The error is absolute.",
        lambda square: (2 + square * atanh_tail(square)) / mp.ln2,
        mp.sqrt,
        (0, 0.0295),
        {32: 2, 64: 6},
    ),
}


JS = (
    "p·log₂(2p / (p + q)) + q·log₂(2q / (p + q)) = (√p - √q)²·(1 + 2·JS_ABOVE(z) / JS_BELOW(z)),\n"
    "# with z = ⁴√(p / q) + ⁴√(q / p). The error is relative, and that of the whole."
)


def table(name: str, fits: dict[int, tuple]) -> list[str]:
    lines = [f"{name}: Polynomial = {{"]
    for bits, (error, coefficients) in fits.items():
        lines += [f"    {bits}: Fit(", f"        {error * 1.05:.1e},", "        ("]
        lines += [f"            {c!r}," for c in coefficients]
        lines += ["        ),", "    ),"]
    return [*lines, "}"]


def source() -> str:
    lines = [HEADER]
    with mp.workdps(60):
        for name, (meaning, *problem, degrees) in FITS.items():
            fits = {bits: fit(*problem, degree, bits) for bits, degree in degrees.items()}
            lines += ["", f"# {meaning}", *table(name, fits)]
    with mp.workdps(90):
        fits = {bits: fit_js(degree, bits) for bits, degree in ((32, 4), (64, 11))}
    lines += ["", f"# {JS}"]
    for place, name in (1, "JS_ABOVE"), (2, "JS_BELOW"):
        lines += table(name, {bits: (found[0], found[place]) for bits, found in fits.items()})
    return "\n".join(lines)


if __name__ == "__main__":
    print(source())
