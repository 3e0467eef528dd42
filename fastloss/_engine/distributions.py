"""Pose the measures of distributions: which form each argument has, and which formula serves."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._formulas.comparison import Comparison, Scores
from .._formulas.cross_entropy import (
    SEVERAL_IN_A_ROW,
    CrossEntropy,
    LabelCrossEntropy,
    Labelled,
    Unit,
)
from .._formulas.entropy import Entropy
from .._formulas.forms import FormName
from .._formulas.interface import Formula
from .._formulas.js import JS
from .._formulas.kl import KL
from .._inputs import cures
from .._inputs import options as check
from .._inputs.arrays import is_float, result_dtype
from .._inputs.errors import InputValueError
from .._inputs.logits import cooling
from . import shapes
from .problem import Binding, Goal, Input, Problem, Shape, refuse_logits
from .row_faults import RowFaults

OPTIONS = "axis", "base", "normalize", "reduction", "errors", "keepdims"
# 1%, and enough more that a row such as [0.33, 0.33, 0.33] passes however it rounds.
_SUM_TOLERANCE = 0.010001
_FLOAT32_CLASSES = 2**24  # Up to here, float32 tells class numbers apart.


def pose(
    measure: str, inputs: Mapping[str, Input], options: Mapping[str, Any], goal: Goal, whole: bool
) -> Problem:
    refuse_logits(inputs, ("p", "q"))
    normalize = check.choice("normalize", options["normalize"], None, True, False)
    reduction = check.choice("reduction", options["reduction"], "none", "sum", "mean")
    sides = {name: inputs[name] for name in "pq" if name in inputs}
    labels = "labels" if "labels" in inputs else None
    if measure == "cross_entropy" and shapes.holds_labels(sides["p"], sides["q"], options["axis"]):
        labels = "p"
        del sides["p"]
    shape, axis = shapes.broadcast_rows(sides, options["axis"])
    if whole and normalize is None:
        shapes.refuse_single_class(measure, inputs, shape, axis)
        if measure == "cross_entropy" and not labels:
            shapes.refuse_flat_labels(sides["p"], shape, axis)
    if whole and (reduction != "none" or goal == "columns"):
        shapes.refuse_outer_product(sides, shape, tuple(range(len(shape))))
    bindings = _bind(inputs, sides, labels, shape, axis, whole)
    forms, settings = _forms(sides, normalize)
    settings["factor"] = check.base_factor(options["base"])
    if options.get("ignore_index") is not None:
        if not labels:
            raise InputValueError(
                "ignore_index needs labels, one for each row of q", [cures.SKIP_INSTEAD]
            )
        settings["ignore_index"] = check.label("ignore_index", options["ignore_index"])
    smoothing = options.get("label_smoothing", 0)
    if smoothing := check.number("label_smoothing", smoothing, 0, 1, "between 0 and 1"):
        settings["label_smoothing"] = smoothing
        bindings.setdefault("class_weight", Binding("one", ()))

    weighted = "class_weight" in inputs
    formula = _formula(measure, forms, sides, bool(labels), weighted, bool(smoothing), inputs)
    if options.get("clip") is not None:
        settings |= check.clipping(options["clip"], sides["q"].temperature is not None)
    ambiguity = None
    if isinstance(formula, CrossEntropy | LabelCrossEntropy):
        formula = replace(formula, clipped="clip" in settings)
    if (
        isinstance(formula, CrossEntropy)
        and whole
        and normalize is None
        and _are_marks(*sides.values())
    ):
        formula = replace(formula, flagged=True)
        ambiguity = (
            SEVERAL_IN_A_ROW,
            partial(shapes.several_ones, sides["q"].temperature is not None),
        )
    dtype = result_dtype(*(side.dtype for side in sides.values()))
    numbers_classes = measure == "compare" or (labels and goal == "gradient")
    single = (
        all(is_float(side.dtype) and side.dtype.itemsize <= 4 for side in sides.values())
        and all(1e-6 <= (side.temperature or 1) <= 1e6 for side in sides.values())
        and options.get("moderate_weights") is not False
        and settings.get("clip", 1) > 1e-30
        and not (numbers_classes and shape[axis] > _FLOAT32_CLASSES)
        # This gradient divides p by q, so it needs the masses that float32's exp flushes to 0.
        and not (
            goal == "gradient" and [s.temperature is None for s in sides.values()] == [False, True]
        )
        # Against logits, raw numbers give terms whose logarithms cancel.
        and not (measure in ("kl", "js") and list(forms.values()).count("raw") == 1)
    )
    return Problem(
        formula,
        single,
        settings,
        shape,
        bindings,
        dtype,
        reduction,
        raises=check.choice("errors", options["errors"], "raise", "nan") == "raise",
        explain=RowFaults(measure, bindings, forms, settings, shape, axis),
        class_axis=axis,
        keepdims=check.choice("keepdims", options["keepdims"], False, True),
        picked=(*sides, "class_weight") if labels else (),
        weighing=_weighing(formula, "sample_weight" in inputs, "ignore_index" in settings),
        columns=_columns(formula, dtype),
        ambiguity=ambiguity,
    )


def _are_marks(p: Input, q: Input) -> bool:
    """Whether p is of a type and shape that binary labels and multi-hot rows have too."""
    alike = shapes.squeezed(p.shape) == shapes.squeezed(q.shape) and len(p.shape) >= len(q.shape)
    return p.temperature is None and not is_float(p.dtype) and alike


def _bind(
    inputs: Mapping[str, Input],
    sides: Mapping[str, Input],
    labels: str | None,
    shape: Shape,
    axis: int,
    whole: bool,
) -> dict[str, Binding]:
    every = tuple(range(len(shape)))
    rows = every[:axis] + every[axis + 1 :]
    bindings = {
        name: Binding(name, shapes.trailing(every, len(sides[name].shape))) for name in sides
    }
    if labels:
        axes = shapes.label_axes(labels, inputs[labels], sides, shape, axis)
        bindings["labels"] = Binding(labels, axes, per_class=False)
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
        axes = shapes.weight_axes(inputs["sample_weight"], rows, shape, whole)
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
