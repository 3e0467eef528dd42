"""KL divergence of continuous distributions."""

from functools import partial
from typing import Any

from ._compute import compute
from ._engine import distributions, elements
from ._engine.class_weights import weigh_grid
from ._engine.problem import Loss
from ._inputs.options import Axes, Axis, Errors, Reduction

_ON_A_GRID = Loss(
    "continuous_kl",
    ("p", "q", "x"),
    ("sample_weight",),
    (*distributions.OPTIONS, "moderate_weights"),
    partial(distributions.pose, "kl"),
    differentiable=False,
    adapt=(2, weigh_grid),
)
_GAUSSIAN = Loss(
    "gaussian_kl",
    ("mean_p", "std_p", "mean_q", "std_q"),
    ("sample_weight",),
    elements.OPTIONS,
    partial(elements.pose, "gaussian kl"),
    differentiable=False,
)


def continuous_kl(
    p: Any,
    q: Any,
    x: Any,
    *,
    axis: Axis = -1,
    base: float | None = None,
    normalize: bool | None = None,
    reduction: Reduction = "none",
    sample_weight: Any = None,
    errors: Errors = "raise",
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """``∫ p·log(p / q) dx`` by the trapezoid rule, for densities sampled along `axis`.

    `x` is the increasing grid, even or not: one-dimensional, or with as many dimensions as the
    densities. `normalize` refers to each density's integral. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.continuous_kl([2.0, 0.0], [1.0, 1.0], [0, 1], base=2))
    1.0
    """
    if x is None:
        raise TypeError("x must be the grid that the densities are sampled on, not None")
    options = axis, base, normalize, reduction, errors, keepdims, None
    return compute(_ON_A_GRID, (p, q, x, sample_weight), options, out)


def gaussian_kl(
    mean_p: Any,
    std_p: Any,
    mean_q: Any,
    std_q: Any,
    *,
    base: float | None = None,
    reduction: Reduction = "none",
    axis: Axes = None,
    sample_weight: Any = None,
    errors: Errors = "raise",
    out: Any = None,
) -> Any:
    """KL(p‖q) of two normal distributions, in closed form. The four arguments broadcast.

    It is ``log(std_q / std_p) + (std_p² + (mean_p - mean_q)²) / (2·std_q²) - 1/2``. The options are
    those of `l1_loss`: ``reduction="sum", axis=-1`` gives the KL of diagonal Gaussians.

    >>> import fastloss as fl
    >>> print(fl.gaussian_kl(0, 1, 2, 1))
    2.0
    """
    arguments = mean_p, std_p, mean_q, std_q, sample_weight
    return compute(_GAUSSIAN, arguments, (reduction, axis, errors, base), out)
