"""Fork and join in machine code: a call reaches a waiting helper in well under a microsecond.

A *team* is a block of words, with a *seat* for each helper thread. One caller at a time has it, and
any other works alone. A helper that finds no work for `_SPINS` pauses goes to sleep.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto

from .abi import TALLY, Header, Index, Workspace
from .cache import c_function
from .simd.atomic import Atomic, Bell, pause
from .simd.control import Variable, block, loop, repeat, when
from .simd.entry import Arrays, without_gil
from .simd.lanes import BOOL, F64, I64, Lanes, constant, where
from .simd.memory import Address

SEAT_BYTES = 128  # Two cache lines, since they are fetched in pairs. Seat 0 holds the team's words.
# 0.2 to 0.5 ms, which outlasts the Python between two calls. In a virtual machine, a helper may
# take as long to wake.
_SPINS = 10_000


class Team(Index):
    LEAD = auto()  # The address of `lead`. A kernel looks for it in the first word.
    TAKEN = auto()
    BODY = auto()
    ARRAYS = auto()
    HELPERS = auto()
    STATUS = auto()


class _Seat(Index):
    STATE = auto()
    ASLEEP = auto()
    CALLED = auto()  # The helper's bell.
    FINISHED = auto()  # The caller's.


class _State(IntEnum):
    IDLE, CALLED, WORKING, AWAITED = range(4)


def lead() -> int:
    """A function that runs a kernel's body here and on the helpers, and unites their Status."""
    return c_function("lead a team", _trace_lead, I64, I64, I64)


def serve() -> int:
    """A function that is a helper's whole life."""
    return c_function("serve a team", _trace_serve, I64, I64)


class _Helper:
    def __init__(self, team: Address, number: Lanes) -> None:
        seat = team + number * SEAT_BYTES
        self.state, self.asleep = Atomic(seat + _Seat.STATE * 8), Atomic(seat + _Seat.ASLEEP * 8)
        self.called, self.finished = Bell(seat + _Seat.CALLED * 8), Bell(seat + _Seat.FINISHED * 8)


def _spin(waiting: Callable[[], Lanes]) -> None:
    with block() as end, loop(0, _SPINS):
        end.leave_if(~waiting())
        pause()


def _wake_two(team: Address, number: Lanes) -> None:
    """Waking takes microseconds, so each thread wakes two more."""
    with loop(2 * number + 1, 2 * number + 3) as other:
        wanted = other <= Atomic(team + Team.HELPERS * 8).get()
        with when(wanted):
            helper = _Helper(team, other)
            with when(helper.asleep.get() > 0), when(helper.asleep.swap(0) > 0):
                helper.called.ring()


def _trace_serve(start: Lanes, number: Lanes) -> Lanes:
    team = Address.at(start)
    me = _Helper(team, number)
    me.called.make()
    me.finished.make()
    with repeat(lambda: constant(1, BOOL)), block() as again:
        _spin(lambda: me.state.get().equals(_State.IDLE))
        with when(me.state.replace(_State.CALLED, _State.WORKING)):
            _wake_two(team, number)
            kernel_body, arrays = ((team + word * 8).load(I64) for word in (Team.BODY, Team.ARRAYS))
            Atomic(team + Team.STATUS * 8).unite(Address.at(kernel_body).call(arrays))
            with when(me.state.swap(_State.IDLE).equals(_State.AWAITED)):
                me.finished.ring()
            again.leave()
        me.asleep.swap(1)
        # A call may have come just now. Whoever clears the word owes, or is spared, one ring.
        with when(me.state.get().equals(_State.CALLED)):
            again.leave_if(me.asleep.swap(0) > 0)
        me.called.wait()
    return constant(0, I64)


def _trace_lead(start: Lanes, kernel_body: Lanes, arguments: Lanes) -> Lanes:
    team, arrays = Address.at(start), Arrays(arguments)
    header, workspace = arrays.data(0), arrays.data(2)
    taken, wanted = Atomic(team + Team.TAKEN * 8), (workspace + Workspace.HELPERS * 8).load(I64)
    with without_gil((header + Header.RELEASES_GIL * 8).load(I64) > 0):
        count = Variable.of(constant(0, I64))
        with when(wanted > 0), when(taken.replace(0, 1)):
            count.set(wanted)
            posts = {Team.BODY: kernel_body, Team.ARRAYS: arguments, Team.HELPERS: wanted}
            for word, value in (posts | {Team.STATUS: constant(0, I64)}).items():
                Atomic(team + word * 8).swap(value)
            with loop(0, wanted) as before:  # Each is called before the one that wakes it.
                _Helper(team, wanted - before).state.swap(_State.CALLED)
            _wake_two(team, constant(0, I64))
        status = Variable.of(Address.at(kernel_body).call(arguments))
        with when(count.get() > 0):
            with loop(1, wanted + 1) as number:
                _dismiss(_Helper(team, number))
            status.set(status.get() | Atomic(team + Team.STATUS * 8).get())
            taken.swap(0)
    _add_up(workspace + len(Workspace) * 8, (header + Header.TALLIES * 8).load(I64))
    return status.get()


def _dismiss(helper: _Helper) -> None:
    """Withdraw the call if the helper has not taken it, and else wait for its work."""
    with when(~helper.state.replace(_State.CALLED, _State.IDLE)):
        _spin(lambda: helper.state.get().equals(_State.WORKING))
        with when(helper.state.replace(_State.WORKING, _State.AWAITED)):
            helper.finished.wait()


def _add_up(tallies: Address, count: Lanes) -> None:
    """Write the tasks' sum after their tallies. It is taken in their order, whoever ran them."""
    size = len(TALLY) * 8
    total, lost = (Variable.of(constant(0, F64, len(TALLY))) for _ in range(2))
    with loop(0, count) as task:
        old, term = total.get(), (tallies + task * size).load(F64, len(TALLY)) + lost.get()
        total.set(new := old + term)
        error = term - (new - old)  # Kahan's.
        lost.set(where(abs(error) < math.inf, error, 0))
    (tallies + count * size).store(total.get())
