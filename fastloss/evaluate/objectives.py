"""What an optimiser needs: derivatives, and regularised risk."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from .._codegen.float_mode import in_standard_mode, is_standard
from .._codegen.formula import Derivative
from .._inputs import cures
from .._inputs.containers import is_lazy
from .._inputs.errors import InputValueError
from .._inputs.options import integer
from .._runtime.call import Request
from ..lang.declaration import Declaration
from ..lang.signatures import Data, Floats, Reduced
from ..losses.cross_entropy import perplexity
from ..losses.penalty import penalty
from .calls import compute_by_name, declared, take_arrays, unwrapped, with_defaults

LossFunction = Callable[..., object]


# fmt: off
@overload
def value_and_grad(  # type: ignore[overload-overlap]
    loss: LossFunction, *arrays: Data, reduction: Reduced, keepdims: Literal[False] = False,
    argnums: int = -1, out: ArrayLike | None = None, axis: None = None, groups: None = None,
    **options: object,
) -> tuple[np.float64, Floats]: ...
@overload
def value_and_grad(
    loss: LossFunction, *arrays: Data, argnums: int = -1, out: ArrayLike | None = None,
    **options: object,
) -> tuple[Floats, Floats]: ...
# fmt: on
def value_and_grad(
    loss: LossFunction, *arrays: Any, argnums: int = -1, out: Any = None, **options: Any
) -> tuple[Any, Any]:
    """``loss(*arrays, **options)`` and its gradient by array number `argnums`, in one fused call.

    For `Logits`, the gradient is by the logits. For probabilities it includes the division by the
    row's sum. With ``reduction="none"`` it is the gradient of the sum. Masked classes and ignored
    rows get 0. `out` receives the gradient, and may be that array itself.

    >>> import fastloss as fl
    >>> value, gradient = fl.value_and_grad(fl.l2_loss, [1.0, 2.0], [2.0, 0.0], reduction="mean")
    >>> print(value, gradient)
    2.5 [ 1. -2.]
    """
    return _differentiate(loss, arrays, options, argnums, 1, out)


def grad_and_hessian(
    loss: LossFunction, *arrays: Data, argnums: int = -1, **options: object
) -> tuple[Floats, Floats]:
    """The gradient of `value_and_grad`, and the diagonal of the Hessian, in one fused call.

    >>> import fastloss as fl
    >>> fl.grad_and_hessian(fl.binary_cross_entropy, [1], fl.Logits([0.0]))
    (array([-0.5]), array([0.25]))
    """
    return _differentiate(loss, arrays, options, argnums, 2, None)[1:]


def _differentiate(
    loss: LossFunction, arrays: Sequence[Any], options: Any, argnums: int, order: int, out: Any
) -> Any:
    if isinstance(loss, partial):
        loss, arrays, options = unwrapped(loss, arrays, options)
        out = options.pop("out", None) if out is None else out
    loss = declared(loss)
    if order > 1 and (out is not None or "out" in options):
        raise ValueError("grad_and_hessian returns two new arrays, and takes no out")
    if len(arrays) != len(loss.positional):
        arrays = take_arrays(loss, arrays, options)
    request = _request(
        loss, argnums if type(argnums) is int else integer("argnums", argnums), order
    )
    return compute_by_name(loss, arrays, with_defaults(loss, options), out, request)


@lru_cache(256)
def _request(loss: Declaration, number: int, order: int) -> Request:
    if not -(count := len(loss.positional)) <= number < count:
        raise ValueError(f"argnums is {number}, but {loss.name} takes {count} arrays")
    operand = loss.positional[number]
    return Request("derivatives", tuple(Derivative(operand, n + 1) for n in range(order)))


def structural_risk(
    loss: Callable[..., Any],
    target: Data,
    prediction: Data,
    theta: Data,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    **options: object,
) -> np.float64:
    """The mean of ``loss(target, prediction, **options)``, plus the `penalty` of `theta`.

    >>> import fastloss as fl
    >>> print(fl.structural_risk(fl.l1_loss, [1, 5], [2, 2], [3.0], l2=1))
    11.0
    """
    arrays: tuple[Any, ...] = target, prediction
    if isinstance(loss, partial):
        loss, arrays, options = unwrapped(loss, arrays, options)
    if options.pop("reduction", "mean") != "mean" or any(
        options.get(n) is not None for n in ("groups", "out")
    ):
        raise ValueError(
            "structural_risk takes the mean and returns it: leave out reduction, groups and out"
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
    ours = isinstance(loss, Declaration) or str(getattr(loss, "__module__", "")).startswith(
        "fastloss."
    )
    if ours and len((described := declared(loss)).positional) != 2:
        raise ValueError(f"{described.name} is no loss of a target and a prediction") from None


@in_standard_mode
def _add(a: Any, b: Any) -> Any:
    return a + b
