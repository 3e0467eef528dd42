"""What an optimiser needs: gradients, a penalty and regularised risk."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ._engine.compute import compute, compute_by_name, loss_behind, with_defaults
from ._engine.elements import pose
from ._engine.problem import Loss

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
    described = loss_behind(loss)
    named = ("target", "prediction")[len(arrays) :]
    arrays += tuple(options.pop(name) for name in named if name in options)
    if not described.differentiable:
        raise ValueError(f"{described.name} has no gradient in fastloss")
    return compute_by_name(
        described, arrays, with_defaults(loss, options), out=out, goal="gradient"
    )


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
    if options.pop("reduction", "mean") != "mean" or options.get("out") is not None:
        raise ValueError(
            "structural_risk takes the mean and returns it: leave out reduction and out"
        )
    return loss(target, prediction, reduction="mean", **options) + penalty(theta, l1=l1, l2=l2)
