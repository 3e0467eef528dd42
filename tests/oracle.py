"""The textbook formulas in mpmath. Nothing here shares code or method with the package."""

from collections import Counter
from functools import partial

import mpmath as mp
import numpy as np

import fastloss
from bench.table import TABLE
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


def distinct_classes(*rows, normalize=None):
    """For each: its stored numbers, how often it occurs, and its logarithms of probability.

    Taking equal classes together makes very long rows affordable.
    """
    classes = Counter(zip(*(numbers(_stored(row)) for row in rows), strict=True))
    repeats = list(classes.values())
    logs = [
        _logarithms(row, values, repeats, normalize)
        for row, values in zip(rows, zip(*classes, strict=True), strict=True)
    ]
    return list(zip(classes, repeats, zip(*logs, strict=True), strict=True))


def term(name, *numbers):
    return TABLE[name].exact(*map(mp.mpf, numbers), **TABLE[name].parameters)


def terms(name, *rows, normalize=None):
    return [n * term(name, *logs) for _, n, logs in distinct_classes(*rows, normalize=normalize)]


def measure(name, *rows, normalize=None):
    return TABLE[name].finish(mp, mp.fsum(terms(name, *rows, normalize=normalize)))


def gradient(name, side, *rows):
    """By the logarithms of one side's numbers, and the size of the chain rule's terms, by class."""
    classes = distinct_classes(*rows)
    total = mp.fsum(n * term(name, *logs) for _, n, logs in classes)
    outer = mp.diff(lambda x: TABLE[name].finish(mp, total * x), 1) / total if total else 0
    if abs(outer) > 1e10:  # A root of rounding errors has their direction.
        return {}
    # Between forms, the terms have the rounding of the probabilities, which a root magnifies.
    floor = max(1, abs(outer) / 1000 * (len(set(map(type, rows))) > 1))

    def own(logs):
        orders = [int(number == side) for number in range(len(rows))]
        moves = logs[side] > -mp.inf
        return outer * mp.diff(partial(term, name), logs, orders) if moves else 0

    owns = [(stored, n, mp.exp(logs[side]), own(logs)) for stored, n, logs in classes]
    shared, size = (mp.fsum(n * f(x) for _, n, _, x in owns) for f in (mp.mpf, abs))
    return {stored: (x - p * shared, abs(x) + p * (size + floor)) for stored, _, p, x in owns}


def differences(function, array):
    """The first and second derivatives of a function by each element."""
    point = np.vectorize(mp.mpf, [object])(array.astype(float))
    found, middle, step = np.zeros((2, *array.shape)), function(point), mp.mpf(10) ** -25
    for index in np.ndindex(array.shape):
        above, below = point.copy(), point.copy()
        above[index] += step
        below[index] -= step
        high, low = function(above), function(below)
        found[:, *index] = (high - low) / (2 * step), (high + low - 2 * middle) / step**2
    return found


def with_numpy(name, *arrays, axis=-1):
    row = TABLE[name]
    found = row.numpy(np, *arrays, **row.parameters)
    return row.finish(np, found.sum(axis)) if row.is_rowwise else found


def function(name):
    """The package's own, with the parameters that the table gives it."""
    return partial(getattr(fastloss, name), **TABLE[name].parameters)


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
    if not logits:
        return term("binary_cross_entropy", t, y)
    t, y = mp.mpf(t), mp.mpf(y)
    hit, miss = (-mp.log1p(mp.exp(sign * y / temperature)) for sign in (-1, 1))
    return -(t * hit if t else 0) - ((1 - t) * miss if t != 1 else 0)


def errors(results, exact, name="", dtype=None, scales=None):
    """Each result's error, as a share of what the docs allow."""
    results = np.asarray(results)
    single = np.dtype(dtype or results.dtype) == np.float32
    rtol, largest = (1e-5 if single else 1e-12), float(np.finfo(results.dtype).max)
    atol = TABLE[name].atol[not single] if name in TABLE else 1e-30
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
