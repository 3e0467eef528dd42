"""The textbook formulas in mpmath. Nothing here shares code or method with the package."""

from collections import Counter

import mpmath as mp
import numpy as np

from fastloss import Logits

mp.mp.dps = 80


def numbers(values):
    array = np.asarray(values)
    if array.dtype == object:
        return list(array.flat)
    return (array if array.dtype.kind in "iu" else array.astype(float)).ravel().tolist()


def _stored(given):
    return given.values if isinstance(given, Logits) else given


def _logarithms(given, values, repeats, normalize):
    """log p of each distinct class, which unlike p cannot underflow."""
    if isinstance(given, Logits):
        logs = [(mp.mpf(x) - max(values)) / given.temperature for x in values]
    else:
        logs = [mp.log(x) for x in values]
        if normalize is False:
            return logs
    total = mp.log(mp.fsum(n * mp.exp(x) for n, x in zip(repeats, logs, strict=True)))
    return [x - total for x in logs]


def _times_exp(a, factor):
    return 0 if a == -mp.inf else mp.exp(a) * factor


def _js(a, b):
    if a == b:
        return 0
    middle = mp.log((mp.exp(a) + mp.exp(b)) / 2)
    return (_times_exp(a, a - middle) + _times_exp(b, b - middle)) / 2


TERMS = {
    "entropy": lambda a: _times_exp(a, -a),
    "cross_entropy": lambda a, b: _times_exp(a, -b),
    "kl_divergence": lambda a, b: _times_exp(a, a - b),
    "js_divergence": _js,
}


def terms(name, *rows, normalize=None):
    """One row's terms. Equal classes are taken together, which makes very long rows affordable."""
    classes = Counter(zip(*(numbers(_stored(row)) for row in rows), strict=True))
    repeats = list(classes.values())
    logs = [
        _logarithms(row, values, repeats, normalize)
        for row, values in zip(rows, zip(*classes, strict=True), strict=True)
    ]
    return [n * TERMS[name](*pair) for n, *pair in zip(repeats, *logs, strict=True)]


def measure(name, *rows, normalize=None):
    return mp.fsum(terms(name, *rows, normalize=normalize))


def log_probabilities(row, normalize=None):
    values = numbers(_stored(row))
    return _logarithms(row, values, [1] * len(values), normalize)


def row_of(given, index):
    return (
        Logits(given.values[index], given.temperature)
        if isinstance(given, Logits)
        else given[index]
    )


def measures(name, *matrices, normalize=None):
    rows = range(len(_stored(matrices[0])))
    return [measure(name, *(row_of(m, i) for m in matrices), normalize=normalize) for i in rows]


def binary_cross_entropy(t, y, logits=False, temperature=1):
    t, y = mp.mpf(t), mp.mpf(y)
    if logits:
        hit, miss = (-mp.log1p(mp.exp(sign * y / temperature)) for sign in (-1, 1))
    else:
        hit, miss = mp.log(y), mp.log1p(-y)
    return -(t * hit if t else 0) - ((1 - t) * miss if t != 1 else 0)


def gaussian_kl(*arguments):
    mean_p, std_p, mean_q, std_q = map(mp.mpf, arguments)
    return mp.log(std_q / std_p) + (std_p**2 + (mean_p - mean_q) ** 2) / (2 * std_q**2) - 0.5


def errors(results, exact, name="", dtype=None, scales=None):
    """Each result's error, as a share of what the docs allow."""
    results = np.asarray(results)
    single = np.dtype(dtype or results.dtype) == np.float32
    rtol, largest = (1e-5 if single else 1e-12), float(np.finfo(results.dtype).max)
    atol = (1e-14 if single else 1e-18) if name.endswith("divergence") else 1e-30
    exact = numbers(np.array(exact, object))
    shares = []
    for found, wanted, scale in zip(numbers(results), exact, scales or exact, strict=True):
        if abs(wanted) > largest * (1 - rtol) and found == mp.sign(wanted) * mp.inf:
            shares.append(0)
        else:
            shares.append(float(abs(found - mp.mpf(wanted)) / (rtol * abs(scale) + atol)))
    return np.nan_to_num(shares, nan=np.inf)


def assert_accurate(results, exact, name="", dtype=None, scales=None):
    shares = errors(results, exact, name, dtype, scales)
    worst = shares.argmax()
    wanted = mp.nstr(mp.mpf(np.array(exact, object).flat[worst]), 17)
    assert shares[worst] <= 1, (
        f"{name} sample {worst}: {np.ravel(results)[worst]!r} for {wanted}, "
        f"{shares[worst]:.3g} times the allowed error"
    )
