"""How a call's arrays lie in memory, and how its outputs should."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .axes import best_axis, extent, largest_first, merge_axes
from .call import Binding, Call, Shape

type Allocator = Callable[[list[Any]], Array]  # From a call's arrays.

_empty = np.empty
_LONG_RUN = 1024  # Elements beside which the start and the end of a row cost little.
_ELASTIC_BELOW = 2**24  # From here a plan costs next to nothing, and formulas look at lengths.
_LONG_ROW = 64  # Elements that fill the widest vector.
_MOST_STORED_ROWS = 2**16  # Their sums and weights take 1 MB.


class Model:
    """An array without its data, which a remembered plan would otherwise keep alive."""

    def __init__(self, array: Array) -> None:
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        self.in_c_order = array.flags.c_contiguous


class Layout(NamedTuple):
    """A call, with models of the arrays that it will be run on, in their order."""

    call: Call
    arrays: Mapping[str, Any]

    @classmethod
    def of(cls, call: Call, arrays: Mapping[str, Array | None]) -> Layout:
        return cls(call, {name: None if x is None else Model(x) for name, x in arrays.items()})

    def changed(self, **fields: Any) -> Layout:
        return Layout(replace(self.call, **fields), self.arrays)

    def adding(self, name: str, like: Array, axes: Shape, per_class: bool) -> Layout:
        """With one more output."""
        return self.binding(Binding(name, axes, per_class, written=True), Model(like))

    def binding(self, binding: Binding, model: Model) -> Layout:
        """With one more operand, whose array follows the others."""
        call = replace(self.call, bindings=self.call.bindings | {binding.argument: binding})
        return Layout(call, {**self.arrays, binding.argument: model})

    def strides(self, binding: Binding) -> Shape:
        """For each axis of the whole shape."""
        array = self.arrays[binding.argument]
        pairs = zip(binding.axes, array.strides, array.shape, strict=True)
        own = {axis: stride for axis, stride, length in pairs if length > 1}
        return tuple(own.get(axis, 0) for axis in self.call.axes)

    def summed_runs(self) -> list[Shape]:
        """The axes that the kernel sums along, in runs that all operands walk as one.

        For elements that is one long run, or a short one and another to flatten it into.
        """
        call = self.call
        if call.class_axis is not None:
            return [(call.class_axis,)]
        strides = [self.strides(b) for _, b in sorted(call.bindings.items()) if b.per_class]
        strides = [strides[number] for number in largest_first(call.shape, strides)]
        among = call.sample_axes if call.reduced is None else call.reduced
        # Along some axes, each row's sum is stored, so rows must be long enough to be few.
        few = 0 if call.reduced is None else math.prod(call.shape) // _MOST_STORED_ROWS
        runs, most = merge_axes(call.shape, strides, among), extent(call.shape, strides[0])
        for own in (each for each in strides if extent(call.shape, each) == most):
            fastest = merge_axes(call.shape, [own], call.axes)[0].merged[:1]
            for run in runs if len(runs) > 1 else ():
                if run.merged[:1] == fastest and run.length < _LONG_RUN:
                    rest = [other for other in runs if other is not run]
                    return [run.merged, best_axis(rest, max(_LONG_RUN, few) / run.length).merged]
        return [best_axis(runs, max(_LONG_ROW, few)).merged]

    def class_axes(self) -> Shape:
        return tuple(axis for run in self.summed_runs() for axis in run)

    def can_be_sized_by(self, argument: str) -> bool:
        """Whether an elastic plan can take its lengths from this argument.

        That takes arrays in C order that are whole, or else one row, or one number.
        """
        call, last = self.call, len(self.call.shape) - 1
        if call.class_axis not in (None, last) or call.reduced is not None or call.keepdims:
            return False
        if call.groups is not None or call.cotangent_varies:
            return False
        if self.arrays[argument].shape != call.shape or math.prod(call.shape) >= _ELASTIC_BELOW:
            return False
        varying = [axis for axis in call.axes if call.shape[axis] > 1]
        rows = [axis for axis in varying if axis != call.class_axis]
        one_row = varying[len(rows) :]
        if rows and call.class_axis is not None and not one_row:  # A row has one class.
            return False
        return all(
            self.arrays[b.argument].in_c_order
            and [axis for axis in varying if self.strides(b)[axis]]
            in (([], one_row, varying) if b.per_class else ([], rows))
            for b in call.bindings.values()
        )

    def allocator(self, like: str | None = None, dtype: Any = None) -> Allocator:
        """Makes results of the whole shape, in the memory order of an argument that has it."""
        shape, dtype = self.call.shape, self.call.dtype if dtype is None else dtype
        if sizer := self.call.sizer:
            place = self.place(sizer)
            return lambda arrays: _empty(arrays[place].shape, dtype)
        given = [self.arrays[like]] if like else self.arrays.values()
        full = [array for array in given if array is not None and array.shape == shape]
        if not full or full[0].in_c_order:
            return lambda _: _empty(shape, dtype)
        order = sorted(range(len(shape)), key=lambda a: -abs(full[0].strides[a] or np.inf))
        stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()
        return lambda _: _empty(stored, dtype).transpose(back)

    def place(self, argument: str) -> int:
        """Among the arrays that a prepared function gets."""
        return list(self.arrays).index(argument)

    @property
    def models(self) -> list[Any]:
        """The arrays, as a prepared function gets them."""
        return list(self.arrays.values())
