"""What an optimiser needs: gradients, a penalty and regularised risk."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._compute import compute
from ._engine.elements import pose
from ._engine.problem import Loss
from ._inputs import cures
from ._inputs.containers import is_lazy
from ._inputs.errors import InputValueError
from ._kernels.float_mode import in_standard_mode, is_standard
from ._losses import (
    compute_by_name,
    is_ours,
    loss_behind,
    take_arrays,
    unwrapped,
    with_defaults,
)
from .measures import perplexity

_PENALTY = Loss("penalty", ("theta",), (), ("reduction", "l1", "l2"), partial(pose, "penalty"))


def value_and_grad(
    loss: Callable[..., Any], *arrays: Any, out: Any = None, **options: Any
) -> tuple[Any, Any]:
    """``loss(*arrays, **options)`` and its gradient by the last array, in one fused call.

    For `Logits`, the gradient is by the logits. For probabilities it includes the division by the
    row's sum. With ``reduction="none"`` it is the gradient of the sum. Masked classes and ignored
    rows get 0. `out` receives the gradient, and may be the last array itself.

    >>> import fastloss as fl
    >>> value, gradient = fl.value_and_grad(fl.l2_loss, [1.0, 2.0], [2.0, 0.0], reduction="mean")
    >>> print(value, gradient)
    2.5 [ 1. -2.]
    """
    if isinstance(loss, partial):
        loss, arrays, options = unwrapped(loss, arrays, options)
        out = options.pop("out", None) if out is None else out
    described = loss_behind(loss)
    if not described.differentiable:
        raise ValueError(f"{described.name} has no gradient in fastloss")
    if len(arrays) != len(described.positional):
        arrays = take_arrays(described, arrays, options)
    return compute_by_name(described, arrays, with_defaults(loss, options), out, "gradient")


def penalty(theta: Any, *, l1: float = 0.0, l2: float = 0.0) -> Any:
    """``l1·Σ|θ| + l2·Σθ²`` over all elements, as a float64.

    >>> import fastloss as fl
    >>> print(fl.penalty([3.0, -4.0], l1=1, l2=0.5))
    19.5
    """
    return compute(_PENALTY, (theta,), ("sum", l1, l2))


def structural_risk(
    loss: Callable[..., Any],
    target: Any,
    prediction: Any,
    theta: Any,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    **options: Any,
) -> Any:
    """The mean of ``loss(target, prediction, **options)``, plus the `penalty` of `theta`.

    >>> import fastloss as fl
    >>> print(fl.structural_risk(fl.l1_loss, [1, 5], [2, 2], [3.0], l2=1))
    11.0
    """
    arrays: tuple[Any, ...] = target, prediction
    if isinstance(loss, partial):
        loss, arrays, options = unwrapped(loss, arrays, options)
    if options.pop("reduction", "mean") != "mean" or options.get("out") is not None:
        raise ValueError(
            "structural_risk takes the mean and returns it: leave out reduction and out"
        )
    try:
        mean = loss(*arrays, reduction="mean", **options)
    except TypeError:
        _refuse_other_functions(loss)
        raise
    cost = penalty(theta, l1=l1, l2=l2)
    if type(mean) is type(cost) is np.float64 and is_standard():
        return mean + cost
    if is_lazy(mean) or is_lazy(cost):
        import dask.array as da

        return da.map_blocks(_add, da.asarray(mean), da.asarray(cost), dtype=float)
    return _add(mean, cost)


def _refuse_other_functions(loss: Callable[..., Any]) -> None:
    if loss is perplexity:
        raise InputValueError("perplexity is no mean of losses", [cures.OF_CROSS_ENTROPY]) from None
    if is_ours(loss) and len((described := loss_behind(loss)).positional) != 2:
        raise ValueError(f"{described.name} is no loss of a target and a prediction") from None


@in_standard_mode
def _add(a: Any, b: Any) -> Any:
    return a + b
