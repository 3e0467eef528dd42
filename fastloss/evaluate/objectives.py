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
from .._inputs.tensors import outside_graphs
from .._runtime.call import Request
from ..lang.declaration import Declaration
from ..lang.signatures import Data, Floats, Reduced
from ..losses.cross_entropy import perplexity
from ..losses.penalty import penalty
from .calls import compute_by_name, declared, take_arrays, unwrapped, with_defaults

LossFunction = Callable[..., object]


type _Several = tuple[int, ...] | list[int]
_SEVERAL = tuple, list
type _Grads = tuple[Floats, ...]


# fmt: off
@overload
def value_and_grad(  # type: ignore[overload-overlap]
    loss: LossFunction, *arrays: Data, reduction: Reduced, keepdims: Literal[False] = False,
    argnums: int = -1, cotangent: Data | None = None, out: ArrayLike | None = None,
    axis: None = None, groups: None = None, **options: object,
) -> tuple[np.float64, Floats]: ...
@overload
def value_and_grad(
    loss: LossFunction, *arrays: Data, argnums: int = -1, cotangent: Data | None = None,
    out: ArrayLike | None = None, **options: object,
) -> tuple[Floats, Floats]: ...
@overload
def value_and_grad(
    loss: LossFunction, *arrays: Data, argnums: _Several, cotangent: Data | None = None,
    **options: object,
) -> tuple[Floats, _Grads]: ...
# fmt: on
def value_and_grad(
    loss: LossFunction,
    *arrays: Any,
    argnums: int | _Several = -1,
    cotangent: Any = None,
    out: Any = None,
    **options: Any,
) -> tuple[Any, Any]:
    """``loss(*arrays, **options)`` and its gradient by array number `argnums`, in one fused call.

    For `Logits`, the gradient is by the logits. For probabilities it includes the division by the
    row's sum. Masked classes and ignored rows get 0.

    Args:
        argnums: The place of an array, or a tuple of places for a tuple of gradients.
        cotangent: Has the result's shape, and any sign. The gradient is that of
            ``Σ cotangent·result``, and by default that of the result's sum. The value is as
            without it.
        out: Receives a single gradient, and may be that array itself.

    >>> import fastloss as fl
    >>> value, gradient = fl.value_and_grad(fl.l2_loss, [1.0, 2.0], [2.0, 0.0], reduction="mean")
    >>> print(value, gradient)
    2.5 [ 1. -2.]
    """
    found = _differentiate(loss, arrays, options, argnums, cotangent, 1, out)
    return (found[0], found[1:]) if isinstance(argnums, _SEVERAL) else found


# fmt: off
@overload
def grad_and_hessian(
    loss: LossFunction, *arrays: Data, argnums: int = -1, cotangent: Data | None = None,
    **options: object,
) -> tuple[Floats, Floats]: ...
@overload
def grad_and_hessian(
    loss: LossFunction, *arrays: Data, argnums: _Several, cotangent: Data | None = None,
    **options: object,
) -> tuple[_Grads, _Grads]: ...
# fmt: on
def grad_and_hessian(
    loss: LossFunction,
    *arrays: Any,
    argnums: int | _Several = -1,
    cotangent: Any = None,
    **options: Any,
) -> tuple[Any, Any]:
    """The gradient of `value_and_grad`, and the diagonal of the Hessian, in one fused call.

    >>> import fastloss as fl
    >>> fl.grad_and_hessian(fl.binary_cross_entropy, [1], fl.Logits([0.0]))
    (array([-0.5]), array([0.25]))
    """
    found = _differentiate(loss, arrays, options, argnums, cotangent, 2, None)[1:]
    return (found[::2], found[1::2]) if isinstance(argnums, _SEVERAL) else found


@outside_graphs
def _differentiate(
    loss: LossFunction,
    arrays: Sequence[Any],
    options: Any,
    argnums: Any,
    cotangent: Any,
    order: int,
    out: Any,
) -> Any:
    if isinstance(loss, partial):
        loss, arrays, options = unwrapped(loss, arrays, options)
        out = options.pop("out", None) if out is None else out
    loss = declared(loss)
    if order > 1 and (out is not None or "out" in options):
        raise ValueError("grad_and_hessian returns two new arrays, and takes no out")
    if len(arrays) != len(loss.positional):
        arrays = take_arrays(loss, arrays, options)
    if type(argnums) is int:
        request = _request(loss, order, argnums)
    elif not isinstance(argnums, _SEVERAL):
        request = _request(loss, order, integer("argnums", argnums))
    elif out is None:
        request = _request(loss, order, *(integer("argnums", number) for number in argnums))
    else:
        raise ValueError("out receives a single gradient, so argnums must be one number")
    return compute_by_name(
        loss, arrays, with_defaults(loss, options), out, request, None, cotangent
    )


@lru_cache(256)
def _request(loss: Declaration, order: int, *numbers: int) -> Request:
    count = len(loss.positional)
    for number in numbers:
        if not -count <= number < count:
            raise ValueError(f"argnums is {number}, but {loss.name} takes {count} arrays")
    operands = [loss.positional[number] for number in numbers]
    if not 0 < len(set(operands)) == len(operands):
        raise ValueError(f"argnums is {numbers}, but must pick some arrays, each once")
    wanted = tuple(Derivative(operand, n + 1) for operand in operands for n in range(order))
    return Request("derivatives", wanted, with_value=order == 1)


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
