"""How a call's arrays lie in memory, and how its outputs should."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .call import Binding, Call, Shape
from .tiling import best_axis, merge_axes

_LONG_ROW = 64  # Elements that fill the widest vector.
_MOST_STORED_ROWS = 2**16  # Their sums and weights take 1 MB.


class Layout(NamedTuple):
    """A call, with arrays laid out as those that it will be run on, and in their order."""

    call: Call
    arrays: Mapping[str, Any]

    def changed(self, **fields: Any) -> Layout:
        return Layout(replace(self.call, **fields), self.arrays)

    def adding(
        self, name: str, model: Array, axes: Shape, per_class: bool, written: bool = True
    ) -> Layout:
        """With one more operand, whose array follows the others."""
        binding = Binding(name, axes, per_class, written=written)
        call = replace(self.call, bindings=self.call.bindings | {name: binding})
        return Layout(call, {**self.arrays, name: model})

    def strides(self, binding: Binding) -> Shape:
        """For each axis of the whole shape."""
        array = self.arrays[binding.argument]
        pairs = zip(binding.axes, array.strides, array.shape, strict=True)
        own = {axis: stride for axis, stride, length in pairs if length > 1}
        return tuple(own.get(axis, 0) for axis in self.call.axes)

    def class_axes(self) -> Shape:
        """The axes that the kernel sums along. For elements, any that form one long run."""
        call = self.call
        if call.class_axis is not None:
            return (call.class_axis,)
        strides = [self.strides(b) for b in call.bindings.values() if b.per_class]
        among = call.sample_axes if call.reduced is None else call.reduced
        # Along some axes, each row's sum is stored, so rows must be long enough to be few.
        few = 0 if call.reduced is None else math.prod(call.shape) // _MOST_STORED_ROWS
        return best_axis(merge_axes(call.shape, strides, among), max(_LONG_ROW, few)).merged

    def allocator(self, like: str | None = None) -> Callable[[], Array]:
        """Makes results of the whole shape, in the memory order of an argument that has it."""
        shape, dtype = self.call.shape, self.call.dtype
        given = [self.arrays[like]] if like else self.arrays.values()
        full = [array for array in given if array is not None and array.shape == shape]
        if not full or full[0].flags.c_contiguous:
            return partial(np.empty, shape, dtype)
        order = sorted(range(len(shape)), key=lambda a: -abs(full[0].strides[a] or np.inf))
        stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()
        return lambda: np.empty(stored, dtype).transpose(back)
