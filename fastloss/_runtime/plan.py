"""A kernel with its header: everything about a computation but its arrays and parameters."""

import ctypes
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from .._codegen import abi
from .._codegen.abi import TALLY, Header, Status, Workspace
from .._codegen.formula import Derivative
from .._codegen.kernel import Kernel, kernel
from .._inputs.arrays import Array
from . import threads
from .call import PARAMETERS
from .header import set_up
from .layout import Layout

_BETWEEN_SIGNALS = 2**29  # The effort that each thread takes on without a look at Ctrl-C.
_INVALID, _NEEDS_PRECISE, _FLAG = map(int, (Status.INVALID, Status.NEEDS_PRECISE, Status.FLAG))
_SWEEPS_LEFT = int(Status.SWEEPS_LEFT)
_SCALE, _MOMENTS, _CENTRE = map(int, (Workspace.SCALE, Workspace.MOMENTS, Workspace.CENTRE))
_STOP, _NEXT, _HELPERS = map(int, (Workspace.STOP_TASK, Workspace.NEXT_TASK, Workspace.HELPERS))
_zeros = np.zeros  # Looking it up would be a hundredth of a small call.
_TALLIES, _TALLY = len(Workspace), len(TALLY)


class NeedsOwnPlan(Exception):
    """An elastic plan has found a fault, which it can describe only for its own shape."""


class Plan:
    def __init__(
        self, layout: Layout, derivatives: Sequence[Derivative] = (), in_place: bool = False
    ) -> None:
        """`in_place` work cannot be started over or replayed, since it destroys its input."""
        names = list(layout.arrays)
        self._call, self._names = layout.call, names
        self._size = _TALLIES + _TALLY
        if 0 in layout.call.shape:
            self.run = lambda *_, **__: np.zeros(self._size)  # type: ignore[method-assign]
            return
        self._spec, self._tasks, self._header, arguments = set_up(layout, derivatives, in_place)
        self._shared = self._tasks.count > 1 or bool(self._header[Header.RELEASES_GIL])
        self._size += self._shared * self._tasks.tallies * _TALLY
        sources = (names.index(argument) if argument else -2 for argument in arguments)
        self._arguments = itemgetter(-2, names.index(PARAMETERS), -1, *sources)
        self._precise, self._kernel = in_place, kernel(self._spec, in_place)
        self._record_bytes: dict[Kernel, int] = {}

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

    def tally(
        self, arrays: list[Array], scale: float = 0.0, centre: float | None = None
    ) -> list[float]:
        """Run, and return TALLY's sums over all tasks. A plan that writes its rows has none."""
        workspace = self.run(arrays, scale, centre)
        sums = workspace[-_TALLY:].tolist()
        # The kernel sees inf meet -inf only within a piece of the elements.
        if sums[0] != sums[0] and self._call.class_axis is None:
            self._judge(arrays, workspace, _INVALID)
        return sums

    def _share(self, arguments: tuple[Array, ...], workspace: Array) -> int:
        tasks, function, words = self._tasks, self._kernel, workspace.data.cast("B").cast("q")
        if not tasks.split:
            return self._in_rounds(function, arguments, words)
        if function not in self._record_bytes:
            words[_STOP] = abi.ASK_RECORD_BYTES
            self._record_bytes[function] = function(arguments, 0)
        words[Workspace.RECORD_BYTES] = size = self._record_bytes[function]
        records = bytearray(tasks.segments * tasks.groups * size or 1)  # A formula may not sweep.
        while True:
            records += bytes(tasks.groups * size)  # For this sweep's merged sums.
            words[Workspace.RECORDS] = ctypes.addressof(ctypes.c_char.from_buffer(records))
            status = self._in_rounds(function, arguments, words)
            if status & _NEEDS_PRECISE:
                return status
            words[_STOP] = words[_NEXT] = words[_HELPERS] = 0
            words[Workspace.MERGING] = 1
            status = function(arguments, threads.gather(1)[0])
            if status & _NEEDS_PRECISE or not status & _SWEEPS_LEFT:
                return status
            words[Workspace.MERGING] = 0
            words[Workspace.STAGE] += 1

    def _in_rounds(self, function: Kernel, arguments: tuple[Array, ...], words: memoryview) -> int:
        """Between two rounds no helper is at work, and Python notices Ctrl-C."""
        tasks, status = self._tasks, 0
        team, words[_HELPERS] = threads.gather(tasks.useful_threads)
        size = (_BETWEEN_SIGNALS * tasks.count // tasks.effort + 1) * (words[_HELPERS] + 1)
        for first in range(0, tasks.count, size):
            words[_NEXT], words[_STOP] = first, first + min(size, tasks.count)
            status |= function(arguments, team)
            if status & _NEEDS_PRECISE:
                break
        return status

    def _judge(self, arrays: list[Array], workspace: Array, status: int) -> None:
        call, invalid = self._call, status & _INVALID and self._call.raises
        unclear = call.ambiguity and call.ambiguity.errors.get(status // _FLAG)
        if not (invalid or unclear):
            return
        given = {n: a for n, a in zip(self._names, arrays, strict=True) if a is not None}
        if call.sizer and given[call.sizer].shape != call.shape:
            raise NeedsOwnPlan
        if unclear and not invalid:
            raise unclear()
        parameters = dict(zip(call.parameters, given[PARAMETERS].tolist(), strict=True))
        if call.class_axis is None:  # The elements are searched anew.
            raise call.explain(given, parameters, ())
        found = workspace[_TALLIES + TALLY.index("first invalid") :: _TALLY][: self._tasks.tallies]
        rows = [1 if axis == call.class_axis else n for axis, n in enumerate(call.shape)]
        row = np.unravel_index(int(found[found > 0].min()) - 1, rows)
        raise call.explain(given, parameters, tuple(map(int, row)))
