"""Elementwise functions. The ufuncs `entr`, `rel_entr` and `xlogy` are built on first access."""

from functools import partial
from typing import Any

from ._compute import compute
from ._engine.elements import OPTIONS, pose
from ._engine.problem import Loss
from ._formulas import special
from ._inputs.options import Errors
from ._kernels.ufuncs import ufunc

UFUNCS = {
    "entr": "-x·log x. It is 0 at 0, and -inf for a negative x.",
    "rel_entr": "x·log(x / y). It is 0 where x = 0 ≤ y, and inf where else either is not positive.",
    "xlogy": "x·log y. It is 0 where x is 0, unless y is NaN.",
}
_SELF_INFORMATION = Loss(
    "self_information",
    ("p",),
    ("sample_weight",),
    OPTIONS,
    partial(pose, "self information"),
    differentiable=False,
    lacks=("sample_weight",),
)


def __getattr__(name: str) -> Any:
    if name not in UFUNCS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = ufunc(getattr(special, name), UFUNCS[name])
    # Pickle finds a ufunc by these.
    function.__module__, function.__qualname__ = __name__, name
    return function


def self_information(
    p: Any, *, base: float | None = None, errors: Errors = "raise", out: Any = None
) -> Any:
    """``-log p`` for each element, which must be between 0 and 1. It is inf at 0.

    >>> import fastloss as fl
    >>> fl.self_information([0.25, 1.0, 0.0], base=2)
    array([ 2.,  0., inf])
    """
    return compute(_SELF_INFORMATION, (p, None), ("none", None, errors, base), out)
