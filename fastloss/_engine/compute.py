"""The one call that public functions make."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import dispatch
from .problem import LOSSES, Goal, Loss


def compute(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    out: Any = None,
    goal: Goal = "value",
    centre: float = 0.0,
) -> Any:
    """`arguments` and `options` are in the loss's own order. `centre` is for the goal "moments"."""
    if loss.adapt:
        arguments, options = loss.adapt(arguments, options)
    result = dispatch.run(loss, arguments, options, out, goal, centre)
    if result is NotImplemented:
        if out is not None:
            raise ValueError(
                "out cannot receive a lazy result: compute it, or use dask.array.store"
            )
        from . import lazy  # Dask is optional, and slow to import.

        return lazy.run(loss, arguments, options, goal, centre)
    return result


def loss_behind(function: Callable[..., Any]) -> Loss:
    ours = getattr(function, "__module__", "").startswith("fastloss.")
    if not ours or function.__name__ not in LOSSES.keys() - {"compare"}:
        name = getattr(function, "__name__", function)
        wanted = "a single loss of fastloss, such as fl.cross_entropy or fl.l2_loss"
        raise ValueError(f"loss must be {wanted}, not {name!r}")
    return LOSSES[function.__name__]


def with_defaults(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    defaults = function.__kwdefaults__ or {}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise ValueError(f"{function.__name__} has no option {unknown[0]!r}")
    # A function without this option is a sum.
    return {"reduction": "sum", **defaults, **options}


def compute_by_name(
    loss: Loss, positional: Sequence[Any], named: Mapping[str, Any], **how: Any
) -> Any:
    if len(positional) != len(loss.positional):
        names = ", ".join(loss.positional)
        raise TypeError(f"{loss.name} takes the arrays ({names}), but got {len(positional)}")
    arguments = (*positional, *map(named.get, loss.keyword_arrays))
    return compute(loss, arguments, tuple(map(named.get, loss.options)), **how)
