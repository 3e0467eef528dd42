"""Match xarray's dimensions by name."""

from collections.abc import Mapping
from typing import Any

from .._engine.problem import Loss
from .._inputs import cures
from .._inputs.errors import InputValueError
from .._inputs.options import axis_number
from .argument import Argument


def _has_own_dims(argument: Argument) -> bool:
    dims = argument.held.dims
    return bool(dims) and dims != tuple(f"dim_{axis}" for axis in range(argument.ndim))


def _numbered(axis: Any, dims: tuple[Any, ...]) -> Any:
    if isinstance(axis, tuple | list):
        return tuple(_numbered(one, dims) for one in axis)
    if isinstance(axis, str) and axis not in dims:
        raise ValueError(f"axis={axis!r} is not among the dimensions {dims}")
    return dims.index(axis) if isinstance(axis, str) else axis


def match_dimensions(loss: Loss, given: Mapping[str, Argument], axis: Any) -> Any:
    """Give all the order of the first with the most dimensions. Returns `axis` in numbers."""
    named = [a for a in given.values() if _has_own_dims(a) and a.name != "class_weight"]
    if not named:
        return axis
    lead = max(named, key=lambda a: a.ndim)
    dims = rows = lead.held.dims or ()
    if lead.ndim == max(a.ndim for a in given.values()):
        axis = _numbered(axis, dims)
        if loss.sides:
            class_dim = dims[axis_number(axis, len(dims))]
            rows = tuple(dim for dim in dims if dim != class_dim)
    for argument in named:
        own, name = argument.held.dims or (), argument.name
        per_row = name in (loss.labels, "sample_weight") and set(own) <= set(rows)
        order = rows if per_row else dims
        if not set(own) <= set(order):
            renamed = tuple(rows if len(own) == len(rows) else dims)[-len(own) :]
            foreign = [dim for dim in own if dim not in dims]
            spare = [dim for dim in renamed if dim not in own]
            code = f"{name}.rename({dict(zip(foreign, spare, strict=False))})"
            raise InputValueError(
                f"{name} has the dimensions {own}, but {lead.name} has {dims}",
                [cures.by_position(name, code)] * (len(foreign) == len(spare)),
            )
        if name != "x" or len(own) > 1:
            argument.move_axes([order.index(dim) for dim in own], len(order))
    return axis
