"""The one call that public functions make."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode, is_standard
from .._inputs.containers import is_lazy
from .._inputs.errors import InputError, InvalidValueError
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, assign, check_shape, deliver
from .._inputs.sparse import Sparse, is_sparse
from .._inputs.tensors import outside_graphs
from .._inputs.top_k import TOP_K_SERVES, TopK
from .._runtime import dispatch
from .._runtime.call import JUST_VALUE, Request
from . import blocks
from .alignment import AlignedCall
from .roles import Roles
from .sparse import with_sparse_sides, without_dense_cures

NO_LAZY_OUT = "out cannot receive a lazy result: compute it, or use dask.array.store"


def compute(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any = None,
    request: Request = JUST_VALUE,
    centre: float | None = None,
    classes: Any = None,
) -> Any:
    """`arguments` and the keywords' `values` are in the loss's order. `centre` is for moments."""
    try:
        if classes is None and is_standard():
            if loss.adapted is None or (small := arguments[loss.adapted]) is None:
                result = dispatch.run(loss, arguments, values, out, request, centre)
            elif type(small) is not np.ndarray and (
                is_lazy(small) or dispatch.has_names(small) or dispatch.is_recorded(request, small)
            ):
                result = NotImplemented  # Adapting computes, so do it once.
            else:
                result = dispatch.run(loss, *loss.adapt(arguments, values), out, request, centre)
            if result is not NotImplemented:
                return result
        return _compute_in_full(loss, arguments, values, out, request, centre, classes)
    except InputError as error:
        error.keep(loss.offered)
        raise


@outside_graphs
@in_standard_mode
def _compute_in_full(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any,
    request: Request,
    centre: float | None,
    classes: Any,
) -> Any:
    if dispatch.is_recorded(request, *arguments):
        return recorded(loss, arguments, values, out, classes)
    for name, value in zip(loss.arguments[1:], arguments[1:], strict=True):
        if isinstance(value, TopK):
            raise TypeError(f"{name} is a TopK, {TOP_K_SERVES}")
    if isinstance(arguments[0], TopK):
        if classes is not None:
            raise ValueError("classes is for labels: the indices of a TopK are column numbers")
        return loss.from_top_k(arguments, values, out, request, centre)
    named = zip(loss.arguments, arguments, strict=True)
    if sparse := [name for name, value in named if name in loss.sides and is_sparse(value)]:
        arguments = with_sparse_sides(loss, arguments, values[loss.keywords.index("axis")])
        try:
            return _compute_in_full(loss, arguments, values, out, request, centre, classes)
        except InputError as error:
            error.keep(partial(without_dense_cures, sparse))
            raise
    if classes is None and not any(map(dispatch.has_names, arguments)):
        return by_position(loss, arguments, values, out, request, centre)
    call = AlignedCall(loss, arguments, values, classes, request.is_batch)
    variables = [call.given[operand] for operand, _ in request.derivatives]
    moved = any(variable.moved for variable in variables)
    try:
        direct = None if moved else out
        result = by_position(
            loss, call.arguments, call.values, direct, request, centre, call.translate
        )
    except InvalidValueError as error:
        raise call.explain(error) from None
    if not moved:
        return result
    value, *grads = result
    grads = [x.placement.restored(grad) for x, grad in zip(variables, grads, strict=True)]
    return (value, *grads) if out is None else (value, fill(out, grads[0], "gradient"))


def recorded(*call: Any) -> Any:
    from . import autograd  # It imports torch, which the caller has done.

    return autograd.record(*call)


def traced(*call: Any) -> Any:
    """A loss's call, while torch.compile traces it."""
    from . import operators

    return operators.trace(*call)


def fill(out: Any, result: Any, what: str) -> Any:
    """For a result that could not be written there in the first place."""
    if is_lazy(result):
        raise ValueError(NO_LAZY_OUT)
    view = as_output(out)
    check_shape(view, result.shape, what)
    assign(view, result)
    deliver(out, view)
    return out


def by_position(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any,
    request: Request,
    centre: float | None,
    translate: Callable[[InvalidValueError], InvalidValueError] | None = None,
) -> Any:
    if loss.adapted is not None and arguments[loss.adapted] is not None:
        arguments, values = loss.adapt(arguments, values)
    result = dispatch.run(loss, arguments, values, out, request, centre)
    if result is not NotImplemented:
        return result
    if not any(is_lazy(x.values if isinstance(x, Logits) else x) for x in arguments):
        if any(isinstance(value, Sparse) for value in arguments):
            result = loss.from_sparse(arguments, values, request, centre)
        else:
            result = blocks.run(loss, arguments, values, request, centre)
        if out is None:
            return result
        if request.derivatives:
            return result[0], fill(out, result[1], "gradient")
        return fill(out, result, "result")
    if out is not None:
        raise ValueError(NO_LAZY_OUT)
    arguments = [blocks.converted(value, blocks.as_lazy) for value in arguments]
    from . import lazy  # Dask is optional, and slow to import.

    # Moments are computed at once, so their errors pass through the caller.
    translate = None if request.kind == "moments" else translate
    return lazy.run(loss, arguments, values, request, centre, translate)
