"""Losses whose truth may be a `TopK`: they are taken of both sides' coarse rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.formula import Derivative
from .._codegen.scans.coarsening import padded, record_length
from .._inputs.arrays import as_float64, is_float, result_dtype
from .._inputs.containers import is_lazy
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, check_shape, deliver
from .._inputs.top_k import TopK
from .._interop.blocks import map_rows
from .._interop.compute import fill
from .._runtime import dispatch
from .._runtime.call import Request, Shape
from ..lang import shapes
from ..lang.faults import own_index
from ..lang.rows import Rowwise
from .coarse import INDICES, LOG_PROBABILITIES, Coarsener, by_rows, moved_back, without_names


def arrays_of(top: TopK, rows: Shape) -> tuple[Any, Any]:
    """Its indices and log-probabilities, which may broadcast to the model's rows."""
    indices = by_rows(INDICES, top.indices, -1)[0]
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


def refuse_names(named: Sequence[tuple[str, Any]]) -> None:
    """Coarse rows have no names, so they could not be matched."""
    if len(found := [name for name, value in named if dispatch.has_names(value)]) > 1:
        raise ValueError(
            f"the names of {' and '.join(found)} cannot be matched beside a TopK: to pair by "
            "position, pass np.asarray of each"
        )


class TakesTopK(Rowwise):
    unlisted: ClassVar[tuple[str, ...]] = ()  # Keywords that would need the tail's own classes.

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
        top, (model, axis) = given["p"], by_rows("q", given["q"], options["axis"])
        rows = model.shape[:-1]
        indices, logarithms = arrays_of(top, rows)
        listed, dtype = indices.shape[-1], result_dtype(model.dtype, logarithms.dtype)
        coarsener = Coarsener.of(self, top, given["q"], model.dtype, dtype, options)
        own = [np.broadcast_to(array, (*rows, listed)) for array in (indices, logarithms)]
        wanted = _wanted(given[SAMPLE_WEIGHT], rows)
        try:
            records = map_rows(
                coarsener.records, record_length(listed), float, model, *own, *wanted
            )
        except InvalidValueError as error:
            if error.argument == "q":
                raise moved_back(error, axis) from None
            *row, last = error.index
            axes = shapes.trailing(tuple(range(len(rows))), indices.ndim - 1)
            raise error.at([*own_index(indices[..., 0], axes, row), last]) from None  # type: ignore[arg-type]

        given["q"] = coarsener.side(records[..., : listed + 1])
        given["p"] = Logits(records[..., padded(listed) : padded(listed) + listed + 1])
        coarse = [*given.values()], (*(options | {"axis": -1, "normalize": True}).values(),)
        try:
            found = self.compute(*coarse, None, request, centre)
        except InvalidValueError as error:
            if error.argument != "q":
                raise
            empty = InvalidValueError("q", error.index, "has no mass on the classes that p lists")
            raise moved_back(empty, axis) from None
        if request.kind == "moments":
            return found
        value = found[0] if request.derivatives else found
        if options["reduction"] == "none":
            with np.errstate(over="ignore"):
                value = (np.moveaxis(value, -1, axis) if options["keepdims"] else value).astype(
                    dtype
                )
        if not request.derivatives:
            return value if out is None else fill(out, value, "result")
        spread, known = partial(coarsener.gradient, dtype), (model, own[0], records, found[1])
        if out is not None and type(model) is np.ndarray and not is_lazy(found[1]):
            check_shape(view := as_output(out), np.moveaxis(model, -1, axis).shape, "gradient")
            target = np.moveaxis(view, axis, -1)
            if dispatch.same(target, model) or not dispatch.overlap(target, model):
                spread(*known, target)
                deliver(out, view)
                return value, out
        grad = np.moveaxis(map_rows(spread, model.shape[-1], dtype, *known), -1, axis)
        return value, grad if out is None else fill(out, grad, "gradient")

    def _refuse(self, given: dict[str, Any], options: dict[str, Any], request: Request) -> None:
        if request.derivatives not in ((), (Derivative("q"),)):
            raise ValueError("beside a TopK, the only derivative is the gradient by q")
        for name in self.unlisted:
            if (found := (given | options)[name]) is not None and (name in given or found != 0):
                raise ValueError(f"{name} needs each class of p, which a TopK does not have")
        refuse_names([*given.items(), (INDICES, given["p"].indices)])


def _wanted(weights: Any, rows: Shape) -> list[Any]:
    """Whether each row counts, if some may not. Invalid weights are for the loss to report."""
    if weights is None:
        return []
    array, described = dispatch.read(SAMPLE_WEIGHT, without_names(SAMPLE_WEIGHT, weights)[0])
    shapes.sample_axes(SAMPLE_WEIGHT, described, tuple(range(len(rows))), rows, True)
    positive = (array if is_lazy(array) or not is_float(array.dtype) else as_float64(array)) > 0
    return [np.broadcast_to(positive, rows)[..., None]]
