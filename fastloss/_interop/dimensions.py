"""Match xarray's dimensions by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._inputs import cures
from .._inputs.errors import InputValueError
from .._inputs.options import axis_number
from .argument import Argument
from .roles import PER_SAMPLE, Roles


def _with_own_dims(arguments: Iterable[Argument]) -> list[Argument]:
    """The default dim_0, dim_1, … only number the axes, unless another has them transposed."""
    found = {a.name: (a, a.held.dims) for a in arguments if a.held.dims}
    return [
        argument
        for argument, dims in found.values()
        if dims != tuple(f"dim_{axis}" for axis in range(len(dims)))
        or any(other != dims and set(other) == set(dims) for _, other in found.values())
    ]


def _numbered(axis: Any, dims: tuple[Any, ...]) -> Any:
    if isinstance(axis, tuple | list):
        return tuple(_numbered(one, dims) for one in axis)
    if isinstance(axis, str) and axis not in dims:
        raise ValueError(f"axis={axis!r} is not among the dimensions {dims}")
    return dims.index(axis) if isinstance(axis, str) else axis


def match_dimensions(loss: Roles, given: Mapping[str, Argument], options: Mapping[str, Any]) -> Any:
    """Give all the order of the first with the most dimensions. Returns `axis` in numbers."""
    named = _with_own_dims(a for name, a in given.items() if name != loss.class_weights)
    axis = options["axis"]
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
        per_row = name in (loss.labels, *PER_SAMPLE) and set(own) <= set(rows)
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
        lacking = [dim for dim in dims if dim not in own]
        whole = name == loss.labels and argument.held.values.dtype.kind != "f"
        if whole and not per_row and len(lacking) == 1 and options["normalize"] is None:
            raise InputValueError(
                f"{name} could hold labels, with the classes along {lacking[0]!r}, or counts along "
                f"{dims[axis_number(axis, len(dims))]!r}",
                [cures.other_axis(lacking[0]), cures.normalize("counts")][: 1 + (name == "p")],
            )
        if name != loss.grid or len(own) > 1:
            argument.move_axes([order.index(dim) for dim in own], len(order))
    return axis
