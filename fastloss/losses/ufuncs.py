"""The ufuncs of scipy.special. Each is built on first access."""

import math
from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from .._codegen.inline.overloads import overload_of_numbers
from .._codegen.simd import special
from .._codegen.simd.elementary import log, log_quotient
from .._codegen.simd.lanes import Lanes, unordered, where
from .._codegen.ufuncs import ufunc
from .._runtime.ufuncs import share_call, share_loop
from ..lang.signatures import Floats


class _Ufunc(Protocol):
    __name__: str
    nin: int
    types: list[str]

    def at(self, a: Floats, indices: Any, b: ArrayLike = ..., /) -> None: ...


class Unary(_Ufunc, Protocol):
    @overload
    def __call__(self, x: float, /, **options: Any) -> np.floating[Any]: ...
    @overload
    def __call__(self, x: ArrayLike, /, out: Any = None, **options: Any) -> Floats: ...


class Binary(_Ufunc, Protocol):
    @overload
    def __call__(self, x: float, y: float, /, **options: Any) -> np.floating[Any]: ...
    @overload
    def __call__(
        self, x: ArrayLike, y: ArrayLike, /, out: Any = None, **options: Any
    ) -> Floats: ...

    def outer(self, x: ArrayLike, y: ArrayLike, /, **options: Any) -> Floats: ...


def _ordinary(x: Lanes) -> Lanes:
    return (x > 0) & (x < math.inf)


def _entr(x: Lanes) -> Lanes:
    # The logarithm of inf is some positive number, and that of NaN does not matter.
    return where(x <= 0, where(x < 0, x.like(-math.inf), 0), -x * log(x))


def _rel_entr(x: Lanes, y: Lanes) -> Lanes:
    # With both positive, one is infinite, and their difference has the right sign or is NaN.
    rare = where((x > 0) & (y > 0), x - y, where(x.equals(0) & (y >= 0), x.like(0), math.inf))
    rare = where(unordered(x, y), math.nan, rare)
    return where(_ordinary(x) & _ordinary(y), x * log_quotient(x, y), rare)


UFUNCS: dict[str, tuple[Any, str]] = {
    "entr": (_entr, "-x·log x. It is 0 at 0, and -inf for a negative x."),
    "rel_entr": (
        _rel_entr,
        "x·log(x / y). It is 0 where x = 0 ≤ y, and inf where else either is not positive.",
    ),
    "xlogy": (special.xlogy, "x·log y. It is 0 where x is 0, unless y is NaN."),
}


def __getattr__(name: str) -> Any:
    if name not in UFUNCS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = ufunc(*UFUNCS[name], share_loop, share_call)
    # Pickle finds a ufunc by these.
    function.__module__, function.__qualname__ = __name__, name
    overload_of_numbers(function, UFUNCS[name][0])
    return function
