"""Labels in place of a distribution: tell them from one, line them up, and look them up."""

import math
from collections.abc import Mapping
from typing import Any

from ..._codegen.formula import Rows
from ..._codegen.simd.lanes import Lanes
from ..._inputs import cures, options
from ..._inputs.arrays import is_float
from ..._inputs.errors import Cure, InputValueError
from ..._interop.roles import Roles, are_labels
from ..._runtime.call import Input, Request, Shape
from ..domains import NO_LEEWAY, Domain
from ..shapes import described, fits, squeezed, without
from .forms import LABELS
from .mass import Normaliser

IGNORED = "ignore_index"
FLOAT32_CLASSES = 2**24  # Up to here, float32 tells class numbers apart.


class _Label(Domain):
    is_traceable = False
    moderate = 0, math.inf  # Labels are compared in float64.
    leeway = NO_LEEWAY  # Any range would hold fractions.

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return {} if value is None else {name: options.label(name, value)}


LABEL: Domain = _Label(-math.inf, math.inf, "an integer")


def kept(rows: Rows) -> Lanes:
    """The rows that are not ignored."""
    return rows.active & ~rows.column(LABELS).equals(rows.parameter(IGNORED))


def read(rows: Rows) -> tuple[Lanes, Lanes]:
    """Each row's label, and whether it names a class."""
    label = rows.column(LABELS)
    # Adding 2^52 rounds to a whole number on every CPU, without the C library.
    whole = ((label + 2.0**52) - 2.0**52).equals(label)
    return label, rows.active & whole & (label >= 0) & (label < rows.classes)


def label_loss(q: Normaliser, chosen: Lanes) -> tuple[Lanes, Lanes]:
    """-log q of one class, and where it is good."""
    loss = 0 - q.log_probability(chosen)
    if q.form.rows.precise:
        return loss, q.good
    return loss, q.good & ((loss < math.inf) | ~q.form.present(chosen))


def find(loss: Roles, inputs: Mapping[str, Input], axis: object) -> str | None:
    """The argument that holds labels, if one does."""
    if loss.labels not in loss.sides:
        return loss.labels if loss.labels in inputs else None
    return loss.labels if _holds_labels(inputs["p"], inputs["q"], axis) else None


def parameters(labelled: str | None, facts: frozenset[str], request: Request) -> dict[str, float]:
    if not labelled and IGNORED in facts:
        fact = "ignore_index needs labels, one for each row of q"
        raise InputValueError(fact, [cures.SKIP_INSTEAD])
    if any(operand == labelled for operand, _ in request.derivatives):
        raise ValueError(f"{labelled} holds labels, which have no gradient")
    return {IGNORED: math.nan} if labelled else {}


def _holds_labels(p: Input, q: Input, axis: object) -> bool:
    if not q.logits and not is_float(q.dtype) and are_labels(q.shape, p.shape, axis):
        ways = [cures.swap(p.logits)]
        if len(q.shape) < len(p.shape) and q.shape[-1:] == p.shape[-1:]:
            ways.append(cures.one_against_many("q"))
        raise InputValueError(
            f"q, of shape {q.shape}, looks like labels for p, of shape {p.shape}: the arguments "
            "seem swapped, and the truth comes first",
            ways,
        )
    if len(q.shape) == 1 and p.shape == (*q.shape, 1) != (1, 1) and not p.logits:
        raise InputValueError(
            f"p has shape {p.shape} and q has shape {q.shape}: they differ in their classes",
            [cures.binary("np.squeeze(p, 1)", "q", q.logits)],
        )
    return not p.logits and are_labels(p.shape, q.shape, axis)


def axes(name: str, given: Input, sides: Mapping[str, Input], shape: Shape, axis: int) -> Shape:
    """Labels may keep the class axis with length 1. They broadcast, but never enlarge the rows."""
    labels, every, rows = given.shape, tuple(range(len(shape))), without(shape, axis)
    kept = len(labels) == len(shape) and labels[axis] == 1
    own = without(labels, axis) if kept else labels
    # Text generation returns a tuple of steps, which only a square shape would let through.
    steps = {name: side.stacker for name, side in sides.items() if side.stacker}
    if steps and len(rows) == 2 == axis and own == rows == rows[::-1] != (1, 1):
        raise InputValueError(
            f"{' and '.join(steps)}, a tuple of {rows[0]} arrays of as many rows, could have the "
            "steps or the sequences first",
            [cures.batch_first(steps), cures.as_given(steps)],
        )
    if len(own) == len(rows) and fits(own, rows):
        return every if kept else without(every, axis)
    ways: list[Cure] = []
    if len(rows) == 2 == axis and own == rows[::-1]:
        ways.append(cures.batch_first(steps) if steps else cures.swap_rows(*sides))
    elif squeezed(own) == squeezed(rows):
        ways.append(cures.reshape(name, rows))
    else:
        ways += [cures.other_axis(a) for a in every if without(shape, a) == labels and shape[a] > 1]
    if name == "p" and not kept and axis and labels[axis - 1] == shape[axis]:
        ways += [cures.one_against_many(name)] * (is_float(given.dtype) or not ways)
    raise InputValueError(
        f"the labels have shape {labels}, but q, of shape {shape}, has rows of shape {rows}", ways
    )


def refuse_unclear_rows(
    loss: Roles, inputs: Mapping[str, Input], labelled: str | None, shape: Shape, axis: int
) -> None:
    sides = {name: inputs[name] for name in loss.sides}
    _refuse_single_class(sides, loss.labels in sides, shape, axis)
    if loss.labels in sides and not labelled:
        _refuse_flat_labels(sides["p"], shape, axis)


def _refuse_single_class(
    sides: Mapping[str, Input], takes_labels: bool, shape: Shape, axis: int
) -> None:
    """Its one probability is 1 whatever is stored, so every measure would be 0."""
    of_logits = [side.logits for side in sides.values()]
    if shape[axis] != 1 or (len(shape) == 1 and not any(of_logits)):
        return
    if takes_labels and not of_logits[0]:
        q = f"np.squeeze(q, {axis})" if len(sides["p"].shape) < len(shape) else "q"
        ways = [cures.binary("p", q, of_logits[1])]
    else:
        ways = [cures.both_classes(dict(zip(sides, of_logits, strict=True)), axis)]
        long = [other for other, length in enumerate(shape) if length > 1]
        ways += [cures.other_axis(long[0] if len(long) == 1 else ...)] * bool(long)
        ways.append(cures.ONE_CLASS)
    raise InputValueError(
        f"{described(sides)}: the class axis {axis} has length 1, and a single class always has "
        "probability 1. binary_cross_entropy takes one number a sample, and axis= picks the "
        "class axis",
        ways,
    )


def _refuse_flat_labels(p: Input, shape: Shape, axis: int) -> None:
    """Integers with too few dimensions for labels are counts, unless they are one for each row."""
    rows = without(shape, axis)
    flat = not p.logits and p.dtype.kind in "iu" and len(p.shape) < len(rows)
    if flat and math.prod(p.shape) == math.prod(rows) > 1:
        raise InputValueError(
            f"p, of shape {p.shape}, could be counts, or labels for rows of shape {rows}",
            [cures.reshape("p", rows), cures.normalize("counts")],
        )
