"""The names of rows that are not aligned, but only checked: those beside a `TopK`."""

import itertools
from collections.abc import Mapping
from typing import Any

from .._inputs import names
from .._inputs.top_k import RowAxis
from .._runtime import dispatch
from .argument import Argument
from .samples import agree


def row_axes(name: str, given: Any, class_axis: int | None = None) -> tuple[RowAxis, ...]:
    """None at all, if the argument has no names."""
    if not dispatch.has_names(given):
        return ()
    argument = Argument(name, given)
    dims = argument.held.dims or [None] * argument.ndim
    axes = [RowAxis(dim, argument.names(axis)) for axis, dim in enumerate(dims)]
    if class_axis is not None:
        del axes[class_axis]
    return tuple(axes)


def _have_other_dims(a: tuple[RowAxis, ...], b: tuple[RowAxis, ...]) -> bool:
    """The default dim_0, dim_1, … only number the axes, unless they are transposed."""
    ours, theirs = ([axis.dim for axis in axes[-min(len(a), len(b)) :]] for axes in (a, b))
    if None in ours or None in theirs or ours == theirs:
        return False
    default = any(all(str(dim).startswith("dim_") for dim in dims) for dims in (ours, theirs))
    return not default or set(ours) == set(theirs)


def check_rows(arguments: Mapping[str, tuple[RowAxis, ...]]) -> None:
    """They line up at their ends."""
    named = [(name, axes) for name, axes in arguments.items() if axes]
    for (first, a), (second, b) in itertools.combinations(named, 2):
        shown = None
        if _have_other_dims(a, b):
            shown = [str(tuple(axis.dim for axis in axes)) for axes in (a, b)]
        for ours, theirs in zip(a[::-1], b[::-1], strict=False):
            both = ours.names is not None and theirs.names is not None
            if both and not agree(ours.names, theirs.names):
                shown = shown or [names.show(ours.names), names.show(theirs.names)]
        if shown:
            raise ValueError(
                f"{first} and {second} name their samples differently: {shown[0]} and {shown[1]}. "
                f"Give {second} the same, in that order, or pair by position with its np.asarray"
            )
