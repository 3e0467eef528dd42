"""A kernel with its header: everything about a computation but its arrays and parameters."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from .._codegen import abi, transfer
from .._codegen.abi import TALLY, Header, Operand, Slot, Spec, Status, Workspace
from .._codegen.formula import Derivative
from .._codegen.kernel import Kernel, kernel
from .._codegen.simd.lanes import F64, size_of
from .._inputs.arrays import Array, storage_of
from . import threads
from .call import Binding, Shape
from .layout import Layout
from .tiling import Tiling, merge_axes

PARAMETERS = "all parameters"  # An argument that every call has.
_SHARED_FROM = 2**18  # Below this many elements, releasing the GIL costs more than it gains.
# In float32 elements of entropy: what finishing a row costs, and what repays waking a thread.
_ROW_EFFORT, _THREAD_EFFORT = 16, 2**19
_BETWEEN_SIGNALS = 2**26  # Elements that the calling thread takes on without a look at Ctrl-C.
_INVALID, _NEEDS_PRECISE, _FLAG = map(int, (Status.INVALID, Status.NEEDS_PRECISE, Status.FLAG))
_SWEEPS_LEFT = int(Status.SWEEPS_LEFT)
_SCALE, _MOMENTS, _CENTRE = map(int, (Workspace.SCALE, Workspace.MOMENTS, Workspace.CENTRE))
_zeros = np.zeros  # Looking it up would be a hundredth of a small call.
_TALLIES = len(Workspace)
# Every kernel has these, so that their use needs no new compilation.
_OPTIONAL = {
    name: Binding("", (), False, written=name != abi.SAMPLE_WEIGHT)
    for name in (abi.SAMPLE_WEIGHT, abi.VALUE, abi.WEIGHT)
}


class Plan:
    def __init__(
        self, layout: Layout, derivatives: Sequence[Derivative] = (), in_place: bool = False
    ) -> None:
        """`in_place` work cannot be started over or replayed, since it destroys its input."""
        self._call, self._names = call, names = layout.call, list(layout.arrays)
        self._size = _TALLIES + len(TALLY)
        if 0 in call.shape:
            self.run = lambda *_, **__: np.zeros(self._size)  # type: ignore[method-assign]
            return
        bindings = dict(sorted((_OPTIONAL | call.bindings).items()))
        operands = tuple(Operand(name, b.per_class, b.written) for name, b in bindings.items())
        self._spec = spec = Spec(
            call.formula, call.single, operands, tuple(call.parameters), tuple(derivatives)
        )
        shape, class_axes = call.shape, layout.class_axes()
        batch = [axis for axis in call.axes if axis not in class_axes]
        self._batch_shape = [1 if a in class_axes else n for a, n in enumerate(shape)]
        # The operands with the most distinct elements decide the order of the walk.
        strides = [
            layout.strides(b) if b.argument else (0,) * len(shape) for b in bindings.values()
        ]
        order = sorted(range(len(operands)), key=lambda i: -_extent(shape, strides[i]))
        numbering = [math.prod(self._batch_shape[a + 1 :]) * (a in batch) for a in call.axes]
        ordered = [*(strides[i] for i in order), numbering]
        (classes,) = merge_axes(shape, ordered, class_axes)
        self._tiling = tiling = Tiling(
            classes, merge_axes(shape, ordered, batch), spec.width, not in_place
        )

        words = [tiling.words[word] for word in Header]
        places = [order.index(number) for number in range(len(operands))]
        for binding, place in zip(bindings.values(), places, strict=True):
            words += self._slot(layout, binding, place) if binding.argument else [0] * len(Slot)
        for axis in tiling.outer:
            words += [axis.length, axis.strides[-1], *(axis.strides[place] for place in places)]
        self._header, self._size = np.array(words, np.int64), _TALLIES + tiling.batches * len(TALLY)

        self._shared = tiling.size >= _SHARED_FROM
        streams = sum(operand.per_class for operand in operands)
        effort = tiling.size * streams * call.formula.effort
        effort += math.prod(self._batch_shape) * _ROW_EFFORT
        worth = effort * size_of(spec.real) // (4 * _THREAD_EFFORT)
        self._useful_threads = min(worth, tiling.batches * tiling.segments)
        sources = (names.index(b.argument) if b.argument else -2 for b in bindings.values())
        self._arguments = itemgetter(-2, names.index(PARAMETERS), -1, *sources)
        self._precise, self._kernel = in_place, kernel(spec, in_place)
        self._record_bytes: dict[Kernel, int] = {}

    def _slot(self, layout: Layout, binding: Binding, place: int) -> list[int]:
        tiling, width = self._tiling, self._spec.width
        real = self._spec.real if binding.per_class else F64
        storage = storage_of(layout.arrays[binding.argument].dtype)
        assert storage
        storage = replace(storage, residue=binding.residue)
        class_stride = tiling.classes.strides[place]
        plain = storage.kind == real and class_stride == size_of(real) and not binding.residue
        return [  # In the order of Slot.
            transfer.transfer(storage, real, width, binding.written, binding.per_class),
            transfer.gather(storage, real, width) if binding.picked else 0,
            tiling.along and plain,
            class_stride,
            tiling.run.strides[place],
            *tiling.prefetch(place),
        ]

    def run(self, arrays: list[Array], scale: float = 0.0, centre: float | None = None) -> Array:
        """Return the workspace. Moments are added up only about a `centre`."""
        precise, workspace = self._precise, _zeros(self._size)
        if scale:
            workspace[_SCALE] = scale
        if centre is not None:
            workspace[_MOMENTS], workspace[_CENTRE] = 1, centre
        arguments = self._arguments([*arrays, self._header, workspace])
        status = self._share(arguments, workspace) if self._shared else self._kernel(arguments, 0)
        if status:
            if status & _NEEDS_PRECISE and not precise:
                self._kernel = kernel(self._spec, True)
                self._precise = True
                return self.run(arrays, scale, centre)
            self._judge(arrays, workspace, status)
        return workspace

    def _share(self, arguments: tuple[Array, ...], workspace: Array) -> int:
        tiling, function, words = self._tiling, self._kernel, workspace.data.cast("B").cast("q")
        work, tasks = partial(function, arguments), tiling.batches * tiling.segments
        budget = max(1, _BETWEEN_SIGNALS * tasks // tiling.size)
        close = partial(words.__setitem__, Workspace.NEXT_TASK, tasks)
        if tiling.segments == 1:
            return threads.share(work, close, self._useful_threads, budget)
        if function not in self._record_bytes:
            self._record_bytes[function] = work(abi.ASK_RECORD_BYTES)
        words[Workspace.RECORD_BYTES] = size = self._record_bytes[function]
        records = bytearray(tiling.segments * tiling.groups * size)
        while True:
            records += bytes(tiling.groups * size)  # For this sweep's merged sums.
            words[Workspace.RECORDS] = ctypes.addressof(ctypes.c_char.from_buffer(records))
            status = threads.share(work, close, self._useful_threads, budget)
            if status & _NEEDS_PRECISE:
                return status
            words[Workspace.NEXT_TASK], words[Workspace.MERGING] = 0, 1
            status = work(0)
            if status & _NEEDS_PRECISE or not status & _SWEEPS_LEFT:
                return status
            words[Workspace.NEXT_TASK], words[Workspace.MERGING] = 0, 0
            words[Workspace.STAGE] += 1

    def _judge(self, arrays: list[Array], workspace: Array, status: int) -> None:
        call = self._call
        if status & _INVALID and call.raises:
            given = {n: a for n, a in zip(self._names, arrays, strict=True) if a is not None}
            parameters = dict(zip(call.parameters, given[PARAMETERS].tolist(), strict=True))
            first = int(workspace[_TALLIES + TALLY.index("first invalid") :: len(TALLY)].min())
            row = tuple(map(int, np.unravel_index(first, self._batch_shape)))
            raise call.explain(given, parameters, row)
        if call.ambiguity and status // _FLAG == call.ambiguity.flags:
            raise call.ambiguity.error()


def tally(workspace: Array) -> list[float]:
    """TALLY's sums, over all tasks."""
    words = workspace[_TALLIES:].tolist()
    if len(words) == len(TALLY):
        return words
    return [sum(words[word :: len(TALLY)]) for word in range(len(TALLY))]


def _extent(shape: Shape, strides: Shape) -> int:
    return math.prod(length for length, stride in zip(shape, strides, strict=True) if stride)
