"""Pose the measures of distributions: which form each argument has, and how their axes line up."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._formulas.comparison import Comparison, Scores
from .._formulas.cross_entropy import CrossEntropy, LabelCrossEntropy, Labelled, Unit
from .._formulas.entropy import Entropy
from .._formulas.forms import FormName
from .._formulas.interface import Formula
from .._formulas.js import JS
from .._formulas.kl import KL
from . import options as check
from .arrays import is_float, result_dtype
from .faults import RowFaults, without
from .logits import cooling
from .problem import Binding, Goal, Input, Problem, Shape, refuse_logits, trailing, weight_axes

OPTIONS = "axis", "base", "normalize", "reduction", "errors", "keepdims"
# 1%, and enough more that a row such as [0.33, 0.33, 0.33] passes however it rounds.
_SUM_TOLERANCE = 0.010001
_FLOAT32_CLASSES = 2**24  # Up to here, float32 tells class numbers apart.


def pose(
    measure: str, inputs: Mapping[str, Input], options: Mapping[str, Any], goal: Goal
) -> Problem:
    refuse_logits(inputs, ("p", "q"))
    sides = {name: inputs[name] for name in "pq" if name in inputs}
    labels = "labels" if "labels" in inputs else None
    if measure == "cross_entropy" and _holds_labels(sides["p"], sides["q"]):
        labels = "p"
        del sides["p"]
    shape, axis = _broadcast(sides, options["axis"])
    if labels:
        shape, axis = _broadcast_labels(labels, inputs[labels].shape, shape, axis)
    bindings = _bind(inputs, sides, labels, shape, axis)
    forms, settings = _forms(
        sides, check.choice("normalize", options["normalize"], None, True, False)
    )
    settings["factor"] = check.base_factor(options["base"])
    if options.get("ignore_index") is not None:
        if not labels:
            cure = "; skip other rows with a sample_weight of 0" * (measure == "cross_entropy")
            raise ValueError(f"ignore_index needs labels, with one dimension fewer than q{cure}")
        settings["ignore_index"] = check.label("ignore_index", options["ignore_index"])
    smoothing = options.get("label_smoothing", 0)
    if smoothing := check.number("label_smoothing", smoothing, 0, 1, "between 0 and 1"):
        settings["label_smoothing"] = smoothing
        bindings.setdefault("class_weight", Binding("one", ()))

    weighted = "class_weight" in inputs
    formula = _formula(measure, forms, sides, bool(labels), weighted, bool(smoothing), inputs)
    dtype = result_dtype(*(side.dtype for side in sides.values()))
    numbers_classes = measure == "compare" or (labels and goal == "gradient")
    single = (
        all(is_float(side.dtype) and side.dtype.itemsize <= 4 for side in sides.values())
        and all(1e-6 <= (side.temperature or 1) <= 1e6 for side in sides.values())
        and options.get("moderate_weights") is not False
        and not (numbers_classes and shape[axis] > _FLOAT32_CLASSES)
        # This gradient divides p by q, so it needs the masses that float32's exp flushes to 0.
        and not (
            goal == "gradient" and [s.temperature is None for s in sides.values()] == [False, True]
        )
        # Against logits, raw numbers give terms whose logarithms cancel.
        and not (measure in ("kl", "js") and list(forms.values()).count("raw") == 1)
    )
    explain = RowFaults(bindings, forms, settings, axis, shape[axis])
    return Problem(
        formula,
        single,
        settings,
        shape,
        bindings,
        dtype,
        reduction=check.choice("reduction", options["reduction"], "none", "sum", "mean"),
        raises=check.choice("errors", options["errors"], "raise", "nan") == "raise",
        explain=without(explain, "errors", "sample_weight", "=False")
        if measure == "compare"
        else explain,
        class_axis=axis,
        keepdims=check.choice("keepdims", options["keepdims"], False, True),
        picked=(*sides, "class_weight") if labels else (),
        weighing=_weighing(formula, "sample_weight" in inputs, "ignore_index" in settings),
        columns=_columns(formula, dtype),
    )


def _holds_labels(p: Input, q: Input) -> bool:
    if q.temperature is None and not is_float(q.dtype) and len(q.shape) == len(p.shape) - 1:
        raise ValueError(
            f"q, of shape {q.shape}, looks like labels for p, of shape {p.shape}: the arguments "
            "seem swapped, and the truth comes first. If q holds counts, pass it as q[None]"
        )
    return p.temperature is None and len(p.shape) == len(q.shape) - 1


def _broadcast(sides: Mapping[str, Input], axis: Any) -> tuple[Shape, int]:
    for name, side in sides.items():
        if not side.shape:
            raise ValueError(f"{name} is a single number, but a distribution needs a class axis")
    ndim = max(len(side.shape) for side in sides.values())
    axis = check.axis_number(axis, ndim)
    shapes = [(1,) * (ndim - len(side.shape)) + side.shape for side in sides.values()]
    described = " and ".join(f"{name} has shape {side.shape}" for name, side in sides.items())
    if any(ndim - len(side.shape) > axis for side in sides.values()):
        raise ValueError(f"{described}: aligned at their ends, one lacks the class axis {axis}")
    if len({shape[axis] for shape in shapes}) > 1:
        raise ValueError(
            f"{described}: they differ in their classes, along axis {axis}. Only cross_entropy and "
            "perplexity take labels, as the first argument and with one dimension fewer than q"
        )
    if shapes[0][axis] == 0:
        raise ValueError(f"{described}: the class axis {axis} is empty")
    try:
        return np.broadcast_shapes(*shapes), axis
    except ValueError:
        raise ValueError(f"{described}: their rows do not broadcast") from None


def _broadcast_labels(name: str, labels: Shape, shape: Shape, axis: int) -> tuple[Shape, int]:
    rows = shape[:axis] + shape[axis + 1 :]
    if len(labels) == len(rows):
        try:
            joint = np.broadcast_shapes(labels, rows)
            return (*joint[:axis], shape[axis], *joint[axis:]), axis
        except ValueError:
            pass
    hint = "; to run one distribution against many rows, pass it as p[None]" * (name == "p")
    raise ValueError(
        f"the labels have shape {labels}, but q, of shape {shape}, has rows of shape "
        f"{rows}. Pass axis= if the classes lie along another axis{hint}"
    )


def _bind(
    inputs: Mapping[str, Input],
    sides: Mapping[str, Input],
    labels: str | None,
    shape: Shape,
    axis: int,
) -> dict[str, Binding]:
    every = tuple(range(len(shape)))
    rows = every[:axis] + every[axis + 1 :]
    bindings = {name: Binding(name, trailing(every, len(sides[name].shape))) for name in sides}
    if labels:
        bindings["labels"] = Binding(labels, rows, per_class=False)
    if "class_weight" in inputs:
        if (found := inputs["class_weight"].shape) != (shape[axis],):
            raise ValueError(f"class_weight has shape {found}, but there are {shape[axis]} classes")
        bindings["class_weight"] = Binding("class_weight", (axis,))
    if "x" in inputs:
        found = inputs["x"].shape
        axes = (axis,) if len(found) == 1 else every
        fits = len(found) == len(axes) and all(
            n == shape[a] or (n == 1 and a != axis) for n, a in zip(found, axes, strict=True)
        )
        if not fits:
            raise ValueError(
                f"x has shape {found}, but the densities have {shape} with axis={axis}"
            )
        bindings["measure"] = Binding("x", axes)
    if "sample_weight" in inputs:
        axes = weight_axes(inputs["sample_weight"], rows, shape)
        bindings["sample_weight"] = Binding("sample_weight", axes, per_class=False)
    return bindings


def _forms(
    sides: Mapping[str, Input], normalize: bool | None
) -> tuple[dict[str, FormName], dict[str, float]]:
    forms: dict[str, FormName] = {}
    settings = {}
    for name, side in sides.items():
        if side.temperature is None:
            checked = normalize is None and is_float(side.dtype)
            forms[name] = "raw" if normalize is False else "probabilities" if checked else "weights"
            settings[f"{name} tolerance"] = _SUM_TOLERANCE if checked else math.inf
        else:
            forms[name] = "logits" if side.temperature == 1 else "tempered"
            settings |= cooling(name, side.temperature)
    return forms, settings


def _formula(
    measure: str,
    forms: Mapping[str, FormName],
    sides: Mapping[str, Input],
    labelled: bool,
    weighted: bool,
    smoothed: bool,
    inputs: Mapping[str, Input],
) -> Formula:
    if measure == "entropy":
        return Entropy(forms["p"])
    if measure == "scores":
        return Scores(labelled, forms["q"])
    if measure == "cross_entropy":
        if labelled:
            return LabelCrossEntropy(weighted, smoothed, forms["q"])
        return CrossEntropy(forms["p"], forms["q"], weighted, smoothed)
    alike = sides["p"].temperature is not None and sides["p"].temperature == sides["q"].temperature
    if measure == "js":
        return JS(forms["p"], forms["q"], alike)
    if "x" in inputs:
        refuse_logits(inputs)
    kl = KL(forms["p"], forms["q"], alike, "x" in inputs)
    return Comparison(labelled, kl) if measure == "compare" else kl


def _weighing(formula: Formula, sample_weights: bool, ignores: bool) -> Formula | None:
    if isinstance(formula, Labelled) and (formula.weighted or ignores or sample_weights):
        return Labelled(formula.weighted, formula.smoothed)
    if isinstance(formula, CrossEntropy) and formula.weighted:
        return formula
    return Unit() if sample_weights else None


def _columns(formula: Formula, dtype: np.dtype[Any]) -> dict[str, np.dtype[Any]]:
    flag = np.dtype(bool)
    if isinstance(formula, Scores):
        return {"entropy_q": dtype, "counted": flag} | (
            {"loss_q": dtype} if formula.labelled else {}
        )
    if isinstance(formula, Comparison):
        floats = ("kl", "entropy_p", "entropy_q", *(("loss_p", "loss_q") * formula.labelled))
        return dict.fromkeys(floats, dtype) | {"same_top": flag, "counted": flag}
    return {}
