"""Call a loss that users pass as a function, with its arguments by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ._compute import compute
from ._engine.problem import LOSSES, Goal, Loss


def unwrapped(
    loss: Callable[..., Any], arrays: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The call that a `functools.partial` would make."""
    while isinstance(loss, partial):
        arrays, options = (*loss.args, *arrays), loss.keywords | dict(options)
        loss = loss.func
    return loss, tuple(arrays), dict(options)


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
