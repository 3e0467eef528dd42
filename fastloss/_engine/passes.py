"""One run of a formula over arrays of a fixed layout: bind, allocate, run, and raise."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._formulas.interface import Formula
from .._inputs.arrays import Array
from .._kernels.frame import TALLY, Operand, Status
from .job import Bound, Job
from .layout import best_axis, merge_axes
from .problem import Problem, Shape

CONSTANTS = {"zero": np.zeros((), np.float32), "one": np.ones((), np.float32)}
_INVALID, _FLAG = Status.INVALID.value, Status.FLAG.value
_LONG_ROW, _MOST_STORED_ROWS = 64, 2**16


class Output(NamedTuple):
    name: str
    per_class: bool
    axes: Shape
    model: Array  # An array laid out as those that will be written.


class Site(NamedTuple):
    """A problem, with arrays laid out as those that it will be run on."""

    problem: Problem
    arrays: Mapping[str, Array | None]

    def strides(self, array: Array | None, axes: Shape) -> Shape:
        assert array is not None
        own = {a: s for a, s, n in zip(axes, array.strides, array.shape, strict=True) if n > 1}
        return tuple(own.get(axis, 0) for axis in range(len(self.problem.shape)))

    def class_axes(self, outputs: Sequence[Output] = ()) -> Shape:
        """The axes that the kernel sums along. For elements, any that form one long run."""
        problem = self.problem
        if problem.class_axis is not None:
            return (problem.class_axis,)
        strides = [self.strides(self.arrays[b.argument], b.axes) for b in problem.bindings.values()]
        strides += [
            self.strides(output.model, output.axes) for output in outputs if output.per_class
        ]
        among = problem.sample_axes if problem.reduced is None else problem.reduced
        # Along some axes, each row's sum is stored, so rows must be long enough to be few.
        few = 0 if problem.reduced is None else math.prod(problem.shape) // _MOST_STORED_ROWS
        return best_axis(merge_axes(problem.shape, strides, among), max(_LONG_ROW, few)).merged

    def allocator(self, dtype: np.dtype[Any], like: str | None = None) -> Any:
        """Makes arrays of the whole shape, in the memory order of an argument that has it."""
        names = [like] if like else self.arrays
        shape = self.problem.shape
        full = [a for n in names if (a := self.arrays[n]) is not None and a.shape == shape]
        if not full or full[0].flags.c_contiguous:
            return partial(np.empty, shape, dtype)
        order = sorted(range(len(shape)), key=lambda a: -abs(full[0].strides[a] or np.inf))
        stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()
        return lambda: np.empty(stored, dtype).transpose(back)


class Pass:
    # Takes the site's arrays and then the outputs, a scale and a centre. `tally` reads its result.
    run: Callable[..., Any]
    # Gives the sums of TALLY, over all rows.
    tally: Callable[[Any], list[float]]

    def __init__(
        self, site: Site, formula: Formula, outputs: Sequence[Output] = (), in_place: bool = False
    ) -> None:
        self._problem, self._names = problem, names = site.problem, list(site.arrays)
        if 0 in problem.shape:
            self.run, self.tally = lambda *_, **__: None, lambda _: [0.0] * len(TALLY)
            return
        operands = {}
        for name, (argument, axes, per_class, residue) in problem.bindings.items():
            array, source = site.arrays[argument], names.index(argument)
            assert array is not None
            strides = site.strides(array, axes)
            operands[name] = Bound(Operand(name, per_class), source, array.dtype, strides, residue)
        for source, (name, per_class, axes, model) in enumerate(outputs, len(names)):
            strides = site.strides(model, axes)
            operands[name] = Bound(Operand(name, per_class, True), source, model.dtype, strides)
        # Every kernel has these, so that their use needs no new compilation.
        for name, written in ("sample_weight", False), ("value", True), ("weight", True):
            operands.setdefault(name, Bound(Operand(name, False, written)))
        self._job = Job(
            formula,
            problem.single,
            problem.settings,
            problem.shape,
            site.class_axes(outputs),
            [operands[name] for name in sorted(operands)],
            self._judge,
            problem.picked,
            in_place,
        )
        self.run, self.tally = self._job.run, self._job.tally

    def _judge(self, arrays: list[Array], board: Array, status: int) -> None:
        problem = self._problem
        if status & _INVALID and problem.raises:
            given = {n: a for n, a in zip(self._names, arrays, strict=False) if a is not None}
            raise problem.explain(given, self._job.first_invalid(board))
        if problem.ambiguity and status // _FLAG == problem.ambiguity[0]:
            raise problem.ambiguity[1]()
