"""NumPy ufuncs from traced formulas. LLVM vectorises their loops."""

import inspect
from collections.abc import Callable
from typing import Any

import numba

from .._simd.entry import arithmetic
from .._simd.lanes import Lanes
from .cache import calling, compiled

body: Any = None  # See `calling`.


def _unary(x: float) -> float:
    return body((x,))


def _binary(x: float, y: float) -> float:
    return body((x, y))


def ufunc(formula: Callable[..., Lanes], doc: str) -> Any:
    arity = len(inspect.signature(formula).parameters)
    signatures = [real(*[real] * arity) for real in (numba.float32, numba.float64)]

    def make_function() -> Any:
        function = calling(_unary if arity == 1 else _binary, arithmetic(formula))
        function.__name__, function.__doc__ = formula.__name__, doc
        return function

    return compiled(
        f"ufunc {formula.__name__}",
        make_function,
        lambda function, cache: numba.vectorize(signatures, cache=cache)(function),
    ).ufunc
