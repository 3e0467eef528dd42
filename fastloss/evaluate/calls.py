"""Call a loss that users pass as a function, with its arguments by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._inputs import cures
from .._inputs.errors import InputValueError
from .._inputs.frames import hold
from .._inputs.logits import Logits
from .._inputs.top_k import TopK
from .._runtime.call import COTANGENT, GROUPS, Request
from .._runtime.dispatch import has_names
from ..lang.declaration import Declaration


def unwrapped(
    loss: Callable[..., Any], arrays: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The call that a `functools.partial` would make."""
    while isinstance(loss, partial):
        arrays, options = (*loss.args, *arrays), loss.keywords | dict(options)
        loss = loss.func
    return loss, tuple(arrays), dict(options)


def declared(loss: object) -> Declaration:
    if not isinstance(loss, Declaration):
        wanted = "a single loss of fastloss, such as fl.l2_loss, or one made with fastloss.lang"
        raise ValueError(f"loss must be {wanted}, not {getattr(loss, '__name__', loss)!r}")
    return loss


def with_defaults(loss: Declaration, options: Mapping[str, Any]) -> dict[str, Any]:
    if not options.keys() <= loss.defaults.keys():
        raise ValueError(f"{loss.name} has no option {min(options.keys() - loss.defaults)!r}")
    for name in loss.required:
        if name not in options:
            raise TypeError(f"{loss.name} needs its parameter {name!r}")
    return {**loss.fixed, **loss.defaults, **options}


def take_arrays(loss: Declaration, arrays: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
    """The loss's positional arguments. Those that were given by name are taken out of `named`."""
    later = loss.positional[len(arrays) :]
    found = (*arrays, *(named.pop(name) for name in later if name in named))
    if len(found) != len(loss.positional) or not named.keys().isdisjoint(loss.positional):
        names = ", ".join(loss.positional)
        raise TypeError(f"{loss.name} takes the arrays ({names}), each once, but got {len(found)}")
    return found


def _unnamed(cotangent: Any, arguments: Sequence[Any]) -> Any:
    if isinstance(cotangent, Logits):
        raise ValueError("cotangent cannot be Logits")
    if not has_names(cotangent):
        return cotangent
    if isinstance(top := arguments[0], TopK):
        arguments = [top.indices, top.log_probabilities, *arguments[1:]]
    if (isinstance(top, TopK) and top.rows) or any(map(has_names, arguments)):
        fact = "the names of cotangent cannot be matched, since the result has none"
        raise InputValueError(fact, [cures.by_position(COTANGENT, "np.asarray(cotangent)")])
    return hold(COTANGENT, cotangent).decoded()


def compute_by_name(
    loss: Declaration,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    out: Any,
    request: Request,
    centre: float | None = None,
    cotangent: Any = None,
) -> Any:
    arguments = (*positional, *map(named.get, loss.keyword_arrays), named.get(GROUPS))
    if cotangent is not None:
        loss, arguments = loss.with_cotangent, (*arguments, _unnamed(cotangent, arguments))
    values, classes = tuple(map(named.get, loss.keywords)), loss.labels and named["classes"]
    return loss.compute(arguments, values, out, request, centre, classes)
