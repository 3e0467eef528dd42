"""The one call that public functions make."""

from collections.abc import Callable, Sequence
from typing import Any

from ._alignment import AlignedCall
from ._engine import dispatch
from ._engine.problem import Goal, Loss
from ._inputs.containers import is_lazy
from ._inputs.errors import InputError, InvalidValueError
from ._inputs.outputs import as_output, assign, check_shape, deliver
from ._kernels.float_mode import in_standard_mode, is_standard

_NO_LAZY_OUT = "out cannot receive a lazy result: compute it, or use dask.array.store"


def compute(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    out: Any = None,
    goal: Goal = "value",
    centre: float = 0.0,
    classes: Any = None,
) -> Any:
    """`arguments` and `options` are in the loss's own order. `centre` is for the goal "moments"."""
    try:
        if classes is None and is_standard():
            if not loss.adapt or (small := arguments[loss.adapt[0]]) is None:
                result = dispatch.run(loss, arguments, options, out, goal, centre)
            elif is_lazy(small) or dispatch.has_names(small):  # Adapting computes, so do it once.
                result = NotImplemented
            else:
                result = dispatch.run(loss, *loss.adapt[1](arguments, options), out, goal, centre)
            if result is not NotImplemented:
                return result
        return _compute_in_full(loss, arguments, options, out, goal, centre, classes)
    except InputError as error:
        error.keep(loss.takes)
        raise


@in_standard_mode
def _compute_in_full(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    out: Any,
    goal: Goal,
    centre: float,
    classes: Any,
) -> Any:
    if classes is None and not any(map(dispatch.has_names, arguments)):
        return _by_position(loss, arguments, options, out, goal, centre)
    call = AlignedCall(loss, arguments, options, classes, goal == "moments")
    moved = goal == "gradient" and call.variable.moved
    try:
        direct = None if moved else out
        result = _by_position(
            loss, call.arguments, call.options, direct, goal, centre, call.translate
        )
    except InvalidValueError as error:
        raise call.explain(error) from None
    if not moved:
        return result
    value, gradient = result[0], call.variable.placement.restored(result[1])
    if out is None:
        return value, gradient
    if is_lazy(gradient):
        raise ValueError(_NO_LAZY_OUT)
    view = as_output(out)
    check_shape(view, gradient.shape, "gradient")
    assign(view, gradient)
    deliver(out, view)
    return value, out


def _by_position(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    out: Any,
    goal: Goal,
    centre: float,
    translate: Callable[[InvalidValueError], InvalidValueError] | None = None,
) -> Any:
    if loss.adapt and arguments[loss.adapt[0]] is not None:
        arguments, options = loss.adapt[1](arguments, options)
    result = dispatch.run(loss, arguments, options, out, goal, centre)
    if result is not NotImplemented:
        return result
    if out is not None:
        raise ValueError(_NO_LAZY_OUT)
    from ._engine import lazy  # Dask is optional, and slow to import.

    # Moments are computed at once, so their errors pass through the caller.
    return lazy.run(
        loss, arguments, options, goal, centre, None if goal == "moments" else translate
    )
