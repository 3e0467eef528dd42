"""Pose the losses whose samples are single elements."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from .._formulas.pointwise import WEIGHT, Pointwise
from .._inputs import options as check
from .._inputs.arrays import fits_float32, is_float, result_dtype
from .._inputs.logits import cooling
from . import faults, shapes
from .problem import Binding, Goal, Input, Problem, Shape, refuse_logits

OPTIONS = "reduction", "axis", "errors", "base"
_DISTANCE = {"target": faults.NUMBER, "prediction": faults.NUMBER}
_CHANCES = {"target": faults.TARGET, "prediction": faults.CHANCE}
_LOGITS = {"target": faults.TARGET, "prediction": faults.NUMBER}
_RULES = {
    "l1": _DISTANCE,
    "l2": _DISTANCE,
    "binary": _CHANCES,
    "binary clipped": _CHANCES,
    "binary logits": _LOGITS,
    "binary tempered": _LOGITS,
    "self information": {"p": faults.PROBABILITY},
    "penalty": {"theta": faults.NUMBER},
    "gaussian kl": {
        "mean_p": faults.FINITE,
        "std_p": faults.DEVIATION,
        "mean_q": faults.FINITE,
        "std_q": faults.DEVIATION,
    },
}


def pose(
    term: str, inputs: Mapping[str, Input], options: Mapping[str, Any], goal: Goal, whole: bool
) -> Problem:
    refuse_logits(inputs, ("prediction",) if term == "binary" else ())
    settings = {"factor": check.base_factor(options.get("base"))}
    settings |= {
        name: check.strength(name, options[name]) for name in ("l1", "l2") if name in options
    }
    temperature = inputs["prediction"].temperature if term == "binary" else None
    moderate = all(not x or 1e-6 <= x <= 1e6 for x in (*settings.values(), temperature))
    if clipping := check.clipping(options.get("clip"), temperature is not None):
        term, settings = "binary clipped", settings | clipping
        moderate &= clipping["clip"] > 1e-30
    if temperature:
        term = "binary logits" if temperature == 1 else "binary tempered"
        settings |= cooling("prediction", temperature)
    rules = _RULES[term]
    operands = {name: inputs[name] for name in rules}
    shape = _common_shape(operands, broadcasts=term == "gaussian kl")
    every = tuple(range(len(shape)))
    bindings = {
        name: Binding(name, shapes.trailing(every, len(inputs[name].shape))) for name in rules
    }

    wide = [name for name, x in operands.items() if not is_float(x.dtype) and x.dtype.itemsize == 8]
    if rules is _DISTANCE and wide:
        term += " of wide integers"
        for name in rules:
            residue = bindings[name]._replace(residue=True) if name in wide else Binding("zero", ())
            bindings[f"{name} residue"] = residue
    if "sample_weight" in inputs:
        axes = shapes.weight_axes(inputs["sample_weight"], every, shape, whole)
        bindings[WEIGHT] = Binding("sample_weight", axes)
    elif goal == "moments":
        bindings[WEIGHT] = Binding("one", ())

    reduction = check.choice("reduction", options["reduction"], "none", "sum", "mean")
    reduced = _reduced_axes(options.get("axis"), len(shape))
    if reduced is not None and reduction == "none":
        raise ValueError("axis picks the axes to reduce, so it needs reduction='sum' or 'mean'")
    if whole and reduction != "none":
        shapes.refuse_outer_product(operands, shape, every if reduced is None else reduced)
    typed = [x.dtype for x in operands.values() if not x.weak]
    dtype = result_dtype(*typed)
    # An integer target of a binary loss is 0 or 1, however wide it is.
    exact = [
        x for name, x in operands.items() if rules[name] is not faults.TARGET or is_float(x.dtype)
    ]
    single = dtype == np.float32 and moderate and all(fits_float32(x.dtype) for x in exact)
    weighted = WEIGHT in bindings
    if weighted:  # float32 would round a tiny float64 weight to 0.
        single &= (
            goal != "moments" and inputs["sample_weight"].dtype.newbyteorder("=") != np.float64
        )
    formula = Pointwise(
        term,
        weighted,
        writes_terms=reduction == "none",
        moments=goal == "moments",
        narrow=weighted and single,
    )
    explain = partial(faults.explain_elements, rules | {"sample_weight": faults.WEIGHT})
    return Problem(
        formula,
        single,
        settings,
        shape,
        bindings,
        dtype,
        reduction,
        raises=check.choice("errors", options.get("errors", "raise"), "raise", "nan") == "raise",
        explain=explain,
        reduced=None if reduced is None or len(reduced) == len(shape) else reduced,
        weighing=formula if weighted else None,
    )


def _common_shape(operands: Mapping[str, Input], broadcasts: bool) -> Shape:
    shapes = {given.shape for given in operands.values()}
    described = ", ".join(f"{name} has shape {given.shape}" for name, given in operands.items())
    if not broadcasts and len(shapes - {()}) > 1:
        raise ValueError(f"{described}: the shapes must be equal, or one side a scalar")
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{described}: they do not broadcast") from None


def _reduced_axes(axis: Any, ndim: int) -> Shape | None:
    if axis is None:
        return None
    axes = [
        check.axis_number(a, ndim) for a in (axis if isinstance(axis, tuple | list) else [axis])
    ]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis!r} names an axis twice")
    return tuple(sorted(axes))
