"""What is timed: a function, the form of its inputs, and the data in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

import fastloss as fl

from . import declared, table

MEASURES, POINTWISE = (*table.MEASURES, "perplexity", "compare"), table.POINTWISE
OF_LOGITS = "logsumexp", "softmax", "log_softmax"
UFUNCS = "entr", "rel_entr", "xlogy"
IGNORED, TEMPERATURE, SMOOTHING, STRENGTH = -100, 2.0, 0.1, 0.01
GAMMA, POS_WEIGHT = 2.0, 3.0
MASKS = "masked", "finfo", "sparse"
_DISTINCT = 2**21  # Random values to draw; larger inputs repeat them.


@dataclass(frozen=True)
class Case:
    function: str
    # probabilities, logits, labels, values, densities, grid, or what the table names
    forms: tuple[str, ...]
    dtype: str = "float32"
    rows: int = 1
    classes: int = 1000
    # C, F, mixed (only the second operand is in F order), NCHW, sliced (rows are left out),
    # columns (one is left out) or shared (one reference for all rows)
    layout: str = "C"
    # easy, trained, confident, near, masked, finfo (masked by the least finite number), sparse or
    # subnormal
    data: str = "easy"
    # mean, sum, axis0, axis1, weights, row_weights, float64_weights, smoothing, temperature,
    # ignore, focal, pos_weight, log_link, gradient, accumulate or summary
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.classes}"
        return "-".join([self.function, *self.forms, self.dtype, shape, *self.notes])

    @property
    def notes(self) -> list[str]:
        return [
            note for note in (self.layout, self.data, *self.options) if note not in ("C", "easy")
        ]

    @property
    def size(self) -> int:
        return self.rows * self.classes

    @property
    def k(self) -> int:
        """How many classes `top_k` keeps."""
        return min(20, max(1, self.classes // 3))

    @property
    def axis(self) -> int:
        return 1 if self.layout == "NCHW" else -1

    @property
    def reduced(self) -> int | None:
        """The one axis that a pointwise loss reduces."""
        return next((axis for axis in (0, 1) if f"axis{axis}" in self.options), None)

    @property
    def weighted(self) -> bool:
        return any(option.endswith("weights") for option in self.options)

    @property
    def reduction(self) -> str:
        return next((option for option in self.options if option in ("mean", "sum")), "none")


@dataclass
class Inputs:
    arrays: list[np.ndarray]
    weights: np.ndarray | None = None


@cache
def _normal() -> np.ndarray:
    return np.random.default_rng(1).standard_normal((2, _DISTINCT))


def _dtype(case: Case) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, case.dtype, case.dtype))


def _logits(case: Case, rng: np.random.Generator, shape: tuple[int, int]) -> list[np.ndarray]:
    """A reference and a model. Easy ones are unrelated; the others are as a trained pair is."""
    first, noise = _normal()[:, : shape[0] * shape[1]].reshape(2, *shape)
    if case.data == "easy":
        return [first * 2, noise * 2]
    first = first * (25 if case.data == "subnormal" else 2)
    if case.data == "subnormal":  # Down to, but not below, the least float32.
        first = np.maximum(first - first.max(-1, keepdims=True), -95)
    if case.data == "confident":
        first[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] += 25
    if case.data in MASKS:
        kept = -(-shape[1] // 10) if case.data == "sparse" else min(50, (shape[1] + 1) // 2)
        mask = ml_dtypes.finfo(_dtype(case)).min if case.data == "finfo" else -np.inf
        first[first < np.partition(first, -max(2, kept), -1)[:, [-max(2, kept)]]] = mask
    return [first, first + noise * (1e-3 if case.data == "near" else 0.5)]


def _draw(case: Case, form: str, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if form in ("probabilities", "densities"):
        masses = np.exp(logits - logits.max(-1, keepdims=True))
        if form == "densities":
            return masses / np.trapezoid(masses, _grid(case))[:, None]
        return masses / masses.sum(-1, keepdims=True)
    if form == "labels":
        labels = logits.argmax(-1)
        return np.where(
            ("ignore" in case.options) & (np.arange(len(labels)) % 5 == 1), IGNORED, labels
        )
    if form in ("bits", "signs", "chances", "amounts", "deviations"):
        chances = rng.uniform(0.01, 0.99, logits.shape)
        bits = chances.round()
        return {"bits": bits, "signs": 2 * bits - 1, "amounts": bits * chances}.get(form, chances)
    return logits


def _grid(case: Case) -> np.ndarray:
    return np.linspace(0, 1, case.classes)


def _arrange(case: Case, array: np.ndarray, second: bool) -> np.ndarray:
    """Lay out an array whose first axis holds the rows."""
    if case.layout == "F" or (case.layout == "mixed" and second):
        return np.asfortranarray(array)
    if case.layout == "columns" and array.ndim == 2:
        return np.concatenate([array, array[:, :1]], 1)[:, :-1]
    if case.layout not in ("NCHW", "sliced"):
        return array
    batches = array.reshape(4 if case.rows % 4 == 0 else 1, -1, *array.shape[1:])
    if case.layout == "NCHW":
        return np.ascontiguousarray(np.moveaxis(batches, -1, 1))
    return np.concatenate([batches, batches[:, :1]], 1)[:, :-1]


def make_inputs(case: Case) -> Inputs:
    rng, dtype = np.random.default_rng(0), _dtype(case)
    distinct = min(case.rows, max(1, _DISTINCT // case.classes)), min(case.classes, _DISTINCT)
    pair = _logits(case, rng, distinct)
    if case.classes > _DISTINCT:
        pair = [np.resize(logits, (1, case.classes)) for logits in pair]
    arrays = []
    for number, form in enumerate(case.forms):
        if form == "grid":
            arrays.append(_grid(case))
            continue
        drawn = _draw(case, form, pair[number % 2], rng)
        drawn = drawn if form == "labels" else drawn.astype(dtype)
        if case.layout == "shared" and number == 0:
            arrays.append(drawn[:1].copy())
        else:
            whole = drawn[np.arange(case.rows) % len(drawn)]
            arrays.append(_arrange(case, whole, number == 1))
    if not case.weighted:
        return Inputs(arrays)
    shape = list(arrays[-1].shape)
    if case.function in MEASURES:
        del shape[case.axis]
    elif "row_weights" in case.options:
        shape[-1] = 1
    least = np.float64 if "float64_weights" in case.options else np.float32
    return Inputs(arrays, rng.uniform(0.5, 2, shape).astype(np.promote_types(dtype, least)))


def ours(case: Case, inputs: Inputs) -> Callable[[], Any]:
    """The case through the public API, with every check on."""
    temperature = TEMPERATURE if "temperature" in case.options else 1.0
    arguments = [
        fl.Logits(array, temperature) if form == "logits" else array
        for form, array in zip(case.forms, inputs.arrays, strict=True)
    ]
    candidates = {
        "axis": (case.axis, case.axis != -1 and case.function in (*MEASURES, *OF_LOGITS, "top_k")),
        "reduction": (case.reduction, case.reduction != "none"),
        "label_smoothing": (SMOOTHING, "smoothing" in case.options),
        "ignore_index": (IGNORED, "ignore" in case.options),
        "gamma": (GAMMA, "focal" in case.options),
        "pos_weight": (POS_WEIGHT, "pos_weight" in case.options),
        "log_link": (True, "log_link" in case.options),
        "k": (case.k, case.function == "top_k"),
        "l2": (STRENGTH, case.function in ("penalty", "structural_risk")),
    }
    options = {name: value for name, (value, used) in candidates.items() if used}
    options |= {} if case.reduced is None else {"axis": case.reduced}
    options |= table.TABLE[case.function].parameters if case.function in table.TABLE else {}
    weights = {} if inputs.weights is None else {"sample_weight": inputs.weights}
    function = declared.LOSSES.get(case.function) or getattr(fl, case.function)
    if "accumulate" in case.options:
        options.pop("reduction")
        total = fl.Accumulator(function, **options)
        return lambda: total.update(*arguments, **weights).mean
    if "summary" in case.options:
        return function(*arguments, **options).summary
    if "gradient" in case.options:
        function, arguments = fl.value_and_grad, [function, *arguments]
    elif case.function == "structural_risk":
        arguments = [fl.l2_loss, *arguments]
    return partial(function, *arguments, **options, **weights)
