"""Losses as users declare them. Each formula serves `lang` and the peers alike."""

from typing import Any

from fastloss import lang


def tukey(xp: Any, t: Any, y: Any, c: Any = 4.685) -> Any:
    r = (y - t) / c
    return c * c / 6 * xp.where(abs(r) < 1, 1 - (1 - r * r) ** 3, 1.0)


def poisson(xp: Any, t: Any, y: Any) -> Any:
    return xp.exp(y) - t * y


def cauchy(xp: Any, t: Any, y: Any) -> Any:
    return xp.log1p((y - t) ** 2)


def chi_square(xp: Any, p: Any, q: Any) -> Any:
    return (p - q) ** 2 / q


FORMULAS = {formula.__name__: formula for formula in (tukey, poisson, cauchy, chi_square)}
LOSSES = {
    "tukey": lang.pointwise(lambda t, y, *, c=4.685: tukey(lang, t, y, c)),
    "poisson": lang.pointwise(lambda t, y: poisson(lang, t, y)),
    "cauchy": lang.pointwise(lambda t, y: cauchy(lang, t, y)),
    "chi_square": lang.rowwise(lambda p, q: lang.sum(chi_square(lang, p.prob, q.prob))),
}
