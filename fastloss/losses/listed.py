"""Losses whose truth may be a `TopK`: they are taken of both sides' coarse rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.formula import Derivative
from .._codegen.scans.coarsening import padded, record_length
from .._inputs import names
from .._inputs.arrays import as_float64, is_float, result_dtype
from .._inputs.containers import is_lazy
from .._inputs.errors import InputValueError, InvalidValueError
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, check_shape, deliver
from .._inputs.top_k import TopK
from .._interop.blocks import map_rows
from .._interop.compute import fill
from .._interop.row_names import check_rows, row_axes
from .._runtime import dispatch
from .._runtime.call import COTANGENT, GROUPS, Request, Shape
from ..lang import shapes
from ..lang.rows import Rowwise
from .coarse import (
    INDICES,
    LOG_PROBABILITIES,
    Coarsener,
    by_rows,
    class_names,
    moved_back,
    without_names,
)


def arrays_of(top: TopK, rows: Shape) -> tuple[Any, Any]:
    """Its indices and log-probabilities, which may broadcast to the model's rows."""
    try:
        indices = by_rows(INDICES, top.indices, -1)[0]
    except InputValueError as error:
        raise ValueError(f"{error} Pad short rows with an index of -1.") from None
    given = by_rows(LOG_PROBABILITIES, top.log_probabilities, -1)[0]
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{INDICES} must hold integers, not {indices.dtype}: they come first")
    if indices.shape != given.shape:
        raise ValueError(
            f"{INDICES} has shape {indices.shape}, and {LOG_PROBABILITIES} {given.shape}"
        )
    if not shapes.fits(indices.shape[:-1], rows):
        raise ValueError(f"{INDICES} has shape {indices.shape}, but q has rows of shape {rows}")
    return indices, given


def check_names(top: TopK, q: Any, axis: int, ndim: int, per_row: Mapping[str, Any]) -> None:
    """Coarse rows have no names, so these must agree beforehand. q has `ndim` dimensions."""
    own = None if top.names is None else class_names("q", q, axis)
    if own is not None and not names.are_equal(own, top.names):
        raise ValueError(
            f"p was taken from the classes {names.show(top.names)}, but q has "
            f"{names.show(own)}: give q the same, in that order"
        )
    named = {
        "p": top.rows,
        INDICES: row_axes(INDICES, top.indices, -1),
        LOG_PROBABILITIES: row_axes(LOG_PROBABILITIES, top.log_probabilities, -1),
        "q": row_axes("q", q, axis),
    }
    for name, value in per_row.items():
        axes = row_axes(name, value)
        named[name] = axes[:axis] + axes[axis + 1 :] if len(axes) == ndim else axes
    check_rows(named)


class _Pair:
    """A call's TopK and model, with their coarse rows as `sides`."""

    def __init__(self, loss: Rowwise, given: dict[str, Any], options: dict[str, Any]) -> None:
        top, (model, self.axis) = given["p"], by_rows("q", given["q"], options["axis"])
        per_row = {name: given[name] for name in (SAMPLE_WEIGHT, GROUPS)}
        check_names(top, given["q"], self.axis, model.ndim, per_row)
        rows = model.shape[:-1]
        indices, logarithms = arrays_of(top, rows)
        listed, self.dtype = indices.shape[-1], result_dtype(model.dtype, logarithms.dtype)
        self._coarsener = Coarsener.of(loss, top, given["q"], model.dtype, self.dtype, options)
        arrays = [model, *(np.broadcast_to(x, (*rows, listed)) for x in (indices, logarithms))]
        arrays += _wanted(given[SAMPLE_WEIGHT], rows)
        try:
            records = map_rows(self._coarsener.records, record_length(listed), float, *arrays)
        except InvalidValueError as error:
            if error.argument == "q":
                raise moved_back(error, self.axis) from None
            places = zip(error.index[-indices.ndim :], indices.shape, strict=True)
            raise error.at([i and min(i, length - 1) for i, length in places]) from None
        self._known = model, arrays[1], records
        self.sides = {
            "q": self._coarsener.side(records[..., : listed + 1]),
            "p": Logits(records[..., padded(listed) : padded(listed) + listed + 1]),
        }

    def gradient(self, slopes: Any, out: Any, request: Request) -> Any:
        """By the model, from that by its coarse rows."""
        model = self._known[0]
        dtype = request.dtype_of(model.dtype, self.dtype)
        spread = partial(self._coarsener.gradient, dtype)
        if out is not None and type(model) is np.ndarray and not is_lazy(slopes):
            check_shape(view := as_output(out), np.moveaxis(model, -1, self.axis).shape, "gradient")
            target = np.moveaxis(view, self.axis, -1)
            if dispatch.same(target, model) or not dispatch.overlap(target, model):
                spread(*self._known, slopes, target)
                deliver(out, view)
                return out
        grad = map_rows(spread, model.shape[-1], dtype, *self._known, slopes)
        grad = np.moveaxis(grad, -1, self.axis)
        return grad if out is None else fill(out, grad, "gradient")


class TakesTopK(Rowwise):
    unlisted: ClassVar[tuple[str, ...]] = ()  # Keywords that would need the tail's own classes.
    lumps = True

    def from_top_k(
        self,
        arguments: Sequence[Any],
        values: tuple[Any, ...],
        out: Any,
        request: Request,
        centre: float | None,
    ) -> Any:
        given = dict(zip(self.arguments, arguments, strict=True))
        options = dict(zip(self.keywords, values, strict=True))
        self._refuse(given, options, request)
        pair = _Pair(self, given, options)
        if given.get(COTANGENT) is not None and options["keepdims"]:
            seed = dispatch.read(COTANGENT, given[COTANGENT])[0]
            given[COTANGENT] = np.moveaxis(seed, pair.axis, -1) if seed.ndim > pair.axis else seed
        inner = request._replace(dtype="result's")
        try:
            coarse = given | pair.sides, options | {"axis": -1, "normalize": True}
            found = self.compute([*coarse[0].values()], (*coarse[1].values(),), None, inner, centre)
        except InvalidValueError as error:
            if error.argument != "q":
                raise
            empty = InvalidValueError("q", error.index, "has no mass on the classes that p lists")
            raise moved_back(empty, pair.axis) from None
        if request.kind == "moments":
            return found
        value = found[0] if request.derivatives else found
        if options["reduction"] == "none" and request.with_value:
            value = np.moveaxis(value, -1, pair.axis) if options["keepdims"] else value
            with np.errstate(over="ignore"):
                value = value.astype(pair.dtype)
        if request.derivatives:
            return value, pair.gradient(found[1], out, request)
        return value if out is None else fill(out, value, "result")

    def _refuse(self, given: dict[str, Any], options: dict[str, Any], request: Request) -> None:
        if request.derivatives not in ((), (Derivative("q"),)):
            raise ValueError("beside a TopK, the only derivative is the gradient by q")
        for name in self.unlisted:
            if (found := (given | options)[name]) is not None and (name in given or found != 0):
                raise ValueError(f"{name} needs each class of p, which a TopK does not have")


def _wanted(weights: Any, rows: Shape) -> list[Any]:
    """Whether each row counts, if some may not. Invalid weights are for the loss to report."""
    if weights is None:
        return []
    array, described = dispatch.read(SAMPLE_WEIGHT, without_names(SAMPLE_WEIGHT, weights)[0])
    shapes.sample_axes(SAMPLE_WEIGHT, described, tuple(range(len(rows))), rows, True)
    positive = (array if is_lazy(array) or not is_float(array.dtype) else as_float64(array)) > 0
    return [np.broadcast_to(positive, rows)[..., None]]
