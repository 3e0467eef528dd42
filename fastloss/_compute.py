"""The one call that public functions make."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ._alignment import AlignedCall
from ._engine import dispatch
from ._engine.problem import LOSSES, Goal, Loss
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
            elif dispatch.has_names(small):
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


class Unwrapped(NamedTuple):
    function: Callable[..., Any]
    arrays: tuple[Any, ...]
    options: dict[str, Any]


def unwrapped(
    loss: Callable[..., Any], arrays: Sequence[Any], options: Mapping[str, Any]
) -> Unwrapped:
    """The call that a `functools.partial` would make."""
    while isinstance(loss, partial):
        arrays, options = (*loss.args, *arrays), loss.keywords | dict(options)
        loss = loss.func
    return Unwrapped(loss, tuple(arrays), dict(options))


def is_ours(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("fastloss.")


def loss_behind(function: Callable[..., Any]) -> Loss:
    name = getattr(function, "__name__", function)
    if not is_ours(function) or name not in LOSSES or name == "compare":
        wanted = "a single loss of fastloss, such as fl.cross_entropy or fl.l2_loss"
        raise ValueError(f"loss must be {wanted}, not {name!r}")
    return LOSSES[function.__name__]


def with_defaults(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    defaults = function.__kwdefaults__ or {}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise ValueError(f"{function.__name__} has no option {unknown[0]!r}")
    # A function without this option is a sum.
    return {"reduction": "sum", **defaults, **options}


def take_arrays(loss: Loss, arrays: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
    """The loss's positional arguments. Those that were given by name are taken out of `named`."""
    later = loss.positional[len(arrays) :]
    found = (*arrays, *(named.pop(name) for name in later if name in named))
    if len(found) != len(loss.positional) or not named.keys().isdisjoint(loss.positional):
        names = ", ".join(loss.positional)
        raise TypeError(f"{loss.name} takes the arrays ({names}), each once, but got {len(found)}")
    return found


def compute_by_name(
    loss: Loss,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    out: Any,
    goal: Goal,
    centre: float = 0.0,
) -> Any:
    arguments = (*positional, *map(named.get, loss.keyword_arrays))
    options = tuple(map(named.get, loss.options))
    return compute(loss, arguments, options, out, goal, centre, named.get("classes"))
