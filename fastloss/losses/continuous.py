"""KL divergence of densities that are sampled on a grid."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from .. import lang
from .._codegen.formula import Formula
from .._inputs.arrays import Array, as_float64, is_float
from .._inputs.containers import as_array
from .._inputs.options import Axis, Reduction, axis_number
from .._runtime.call import Binding, Call, Input, Request, Settings
from ..lang import Distribution, Expr
from ..lang.decorators import typed
from ..lang.distributions.forms import MEASURE, Forms
from ..lang.faults import broken, check_all
from ..lang.graph import node
from ..lang.signatures import Data, Floats, Named, Options, Reduced
from .class_weights import WeighsClasses
from .kl import KL

_WIDEST = 1e280  # Half a step. Sums of up to 1e28 of them stay finite.


def _half_steps(points: Array) -> Array:
    """Half of each rise along the last axis. Where there is none, this is not positive."""
    if is_float(points.dtype):
        halves = as_float64(points)
        with np.errstate(all="ignore"):
            halves *= 0.5  # First, so that no difference overflows.
            return halves[..., 1:] - halves[..., :-1]
    # Time stamps in nanoseconds have more digits than float64.
    later, earlier = points[..., 1:], points[..., :-1]
    return np.subtract(later, earlier, dtype=np.uint64, casting="unsafe") * (
        (later > earlier) * 0.5
    )


class _OnAGrid(WeighsClasses):
    grid, adapted = "x", 2

    def weights(self, given: Any, axis: Any) -> tuple[Any, float, float]:
        """The width that each point stands for in the trapezoid rule."""
        grid = as_array("x", given)
        axis = axis_number(axis, grid.ndim) if grid.ndim > 1 else 0
        if grid.ndim == 0 or grid.shape[axis] < 2:
            raise ValueError(f"x has shape {grid.shape}, but a grid needs at least two points")
        steps = _half_steps(grid.swapaxes(axis, -1))
        least, most = steps.min(initial=1), steps.max(initial=1)
        if not (least > 0 and most < _WIDEST):
            check_all("x", grid, lang.FINITE)
            index = np.argwhere(((steps <= 0) | (steps >= _WIDEST)).swapaxes(axis, -1))[0].tolist()
            index[axis] += 1
            raise broken("x", grid, index, "a grid must increase, by less than 2e280 a step")
        weights = np.zeros(grid.shape)
        widths = weights.swapaxes(axis, -1)
        widths[..., 1:] = steps
        widths[..., :-1] += steps
        return weights, least, most

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return KL(forms["p"], forms["q"], measured=True)

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        if any(operand == "x" for operand, _ in request.derivatives):
            raise ValueError("continuous_kl has no gradient by its grid: pass argnums=0 or 1")
        call, found = super().bind(inputs, settings, request), inputs["x"].shape
        shape, axis = call.shape, call.class_axis or 0
        axes = (axis,) if len(found) == 1 else call.axes
        fits = len(found) == len(axes) and all(
            n == shape[a] or (n == 1 and a != axis) for n, a in zip(found, axes, strict=True)
        )
        if not fits:
            raise ValueError(
                f"x has shape {found}, but the densities have {shape} with axis={axis}"
            )
        call.bindings[MEASURE] = Binding("x", axes)
        return call


# fmt: off
class _Signature(Named, Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, p: Data, q: Data, x: Data, *, reduction: Reduced, axis: Axis = -1,
        base: float | None = None, normalize: bool | None = None, keepdims: Literal[False] = False,
        out: None = None, **options: Unpack[Options],
    ) -> np.float64: ...
    @overload
    def __call__(
        self, p: Data, q: Data, x: Data, *, reduction: Reduction = "none", axis: Axis = -1,
        base: float | None = None, normalize: bool | None = None, keepdims: bool = False,
        out: ArrayLike | None = None, **options: Unpack[Options],
    ) -> Floats: ...
# fmt: on


@typed(_Signature)
@lang.rowwise.using(_OnAGrid, base=lang.BASE)
def continuous_kl(p: Distribution, q: Distribution, x: Any, *, base: float | None = None) -> Expr:
    """``∫ p·log(p / q) dx`` by the trapezoid rule, for densities sampled along `axis`.

    `x` is the increasing grid, even or not: one-dimensional, or with as many dimensions as the
    densities. `normalize` refers to each density's integral. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.continuous_kl([2.0, 0.0], [1.0, 1.0], [0, 1], base=2))
    1.0
    """
    width = node("operand", data=MEASURE)
    return lang.sum(lang.times(p.prob * width, p.log_prob - q.log_prob))
