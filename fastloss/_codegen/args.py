"""A kernel's view of its header, parameters and workspace."""

from .abi import Header, Spec, Workspace, slot_place
from .simd import stages
from .simd.control import Variable, loop, when
from .simd.entry import Arrays
from .simd.lanes import F64, I64, Lanes, constant, where
from .simd.memory import Address


def ceil_quotient[N: (int, Lanes)](a: N, b: N) -> N:
    return (a + b - 1) // b


class KernelArgs:
    def __init__(self, spec: Spec, arrays: Arrays) -> None:
        self.spec, self._known = spec, dict(spec.known)
        self._header, self._parameters, self.workspace = map(arrays.data, range(3))
        self.carried = Address.on_stack(stages.BUFFER_BYTES)  # From stage to stage, in any sweep.
        self.record_bytes = 0  # The most that a sweep has needed, so far in the trace.
        self.classes, self.run = self._lengths(arrays)
        self.groups_per_run = ceil_quotient(self.run, self[Header.GROUP])
        self.groups = self.groups_per_run * self[Header.RUNS]
        self.segments = ceil_quotient(self.classes, self[Header.SEGMENT_CLASSES])

    def _lengths(self, arrays: Arrays) -> tuple[Lanes, Lanes]:
        """Of the class axis and of the run. An elastic plan takes them from an array's shape."""
        classes, run = Variable.of(self[Header.CLASSES]), Variable.of(self[Header.RUN])
        with when(self[Header.SIZED_BY] > 0):
            count, shape = arrays.shape(self[Header.SIZED_BY])
            classes.set(1)
            run.set(1)
            with loop(0, count) as axis:
                length, batch = (shape + axis * 8).load(I64), axis < self[Header.BATCH_AXES]
                run.set(run.get() * where(batch, length, 1))
                classes.set(classes.get() * where(batch, 1, length))
        return classes.get(), run.get()

    def __getitem__(self, word: int | Lanes) -> Lanes:
        if isinstance(word, int) and word in self._known:
            return constant(self._known[word], I64)
        return (self._header + word * 8).load_fixed(I64)

    @property
    def along(self) -> Lanes:
        return self[Header.ALONG] > 0

    @property
    def bundled(self) -> Lanes:
        return self[Header.BUNDLED] > 0

    @property
    def packed(self) -> Lanes:
        return self[Header.BUNDLED] > self[Header.ALONG]

    def posted(self, word: Workspace) -> Lanes:
        return (self.workspace + word * 8).load_fixed(F64 if word < Workspace.STOP_TASK else I64)

    def parameter(self, name: str) -> Lanes:
        return (self._parameters + self.spec.parameters.index(name) * 8).load_fixed(F64)

    def slot(self, operand: int, word: int) -> Lanes:
        return self[slot_place(operand, word)]

    def outer_axis(self, axis: Lanes, word: int) -> Lanes:
        """Word 0 is the length, then come the row number's stride and the operands'."""
        count = len(self.spec.operands)
        return self[axis * (count + 2) + slot_place(count, word)]
