"""An argument that is being rearranged, and the way back to how its caller holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .._inputs.containers import as_array, is_lazy
from .._inputs.frames import hold, is_named
from .._inputs.logits import Logits
from .._inputs.names import Names


@dataclass
class Placement:
    """Holds no data, so that it can go to Dask's workers."""

    axes: list[int]  # Where each of the caller's axes went.
    class_axis: int | None = None  # Set if the classes were moved along it,
    places: Any = None  # each to here.

    def index(self, index: Sequence[int | None]) -> list[int | None]:
        index = list(index)
        if self.class_axis is not None and index[self.class_axis] is not None:
            index[self.class_axis] = int(np.argmax(self.places == index[self.class_axis]))
        return [index[axis] for axis in self.axes]

    def restored(self, array: Any) -> Any:
        if self.class_axis is not None:
            array = np.take(array, self.places, self.class_axis)
        added = [axis for axis in range(array.ndim) if axis not in self.axes]
        return array.transpose([*self.axes, *added])[(..., *[0] * len(added))]


class Spelling(NamedTuple):
    """Code for an axis, as cures need it. {0} is the argument, and {1} some names."""

    names: str
    select: str
    rename: str


_SPELLINGS = {
    ("pandas", 0): Spelling("{0}.index", "{0}.loc[{1}]", "{0}.set_axis({1})"),
    ("pandas", 1): Spelling("{0}.columns", "{0}[list({1})]", "{0}.set_axis({1}, axis=1)"),
    ("polars", 1): Spelling("{0}.columns", "{0}[list({1})]", "np.asarray({0})"),
    ("pyarrow", 1): Spelling("{0}.column_names", "{0}.select(list({1}))", "np.asarray({0})"),
    ("dict", 0): Spelling("list({0})", "{{k: {0}[k] for k in {1}}}", "list({0}.values())"),
}


class Argument:
    def __init__(self, name: str, value: Any) -> None:
        self.name, self.temperature = name, None
        if isinstance(value, Logits):
            value, self.temperature = value.values, value.temperature
        # Binding must see that it was a tuple, unless it is rearranged.
        self._tuple = value if type(value) is tuple and not is_named(value) else None
        self.held = hold(name, value, self.temperature is not None)
        self.placement, self.moved = Placement(list(range(self.ndim))), False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.held.shape

    @property
    def ndim(self) -> int:
        return len(self.held.shape)

    def names(self, axis: int) -> Names | None:
        return self.held.names.get(axis)

    def spelling(self, axis: int) -> Spelling | None:
        own = self.placement.axes.index(axis)
        if self.held.dims is None:
            return _SPELLINGS.get((self.held.library, own))
        dim = repr(self.held.dims[own]).replace("{", "{{").replace("}", "}}")
        by_dim = "({{" + dim + ": list({1})}})"
        return Spelling("{0}[" + dim + "].values", "{0}.sel" + by_dim, "{0}.assign_coords" + by_dim)

    def replace(self, values: Any) -> None:
        self.held.values, self.held.vocabulary, self._tuple = values, None, None

    def move_axes(self, axes: Sequence[int], ndim: int) -> None:
        """Put each axis at its place among `ndim`. The others get length 1."""
        held = self.held
        if list(axes) != list(range(ndim)):
            spread = tuple(slice(None) if axis in axes else None for axis in range(ndim))
            held.values = held.values.transpose(np.argsort(axes).tolist())[spread]
            held.names = {axes[axis]: names for axis, names in held.names.items()}
            self.placement.axes, self.moved = [axes[axis] for axis in self.placement.axes], True

    def move_classes(self, axis: int, places: Array, count: int) -> None:
        """Put each class at its place among `count`. The others get no mass."""
        if np.array_equal(places, np.arange(count)):
            return
        values = self.held.decoded()
        values = values if is_lazy(values) else as_array(self.name, values)
        sources = np.full(count, -1)
        sources[places] = np.arange(len(places))
        picks: tuple[Any, ...] = (*[slice(None)] * axis, sources)
        values = values[picks]
        if count > len(places):
            present = (sources >= 0).reshape(-1, *[1] * (self.ndim - axis - 1))
            values = np.where(present, values, np.zeros((), values.dtype))
        self.replace(values)
        self.placement.class_axis, self.placement.places, self.moved = axis, places, True

    def plain(self) -> Any:
        values = self.held.decoded() if self._tuple is None or self.moved else self._tuple
        return values if self.temperature is None else Logits(values, self.temperature)
