"""Loop fission: cut a step's long chain of arithmetic into *stages*, each with a loop of its own.

A CPU overlaps only the 60 to 100 instructions in its scheduler. One step of a divergence fills that
with instructions that wait for each other, and half of the units idle. Several steps of a short
stage fit at once. Values pass between stages through a buffer, so no bit of a result changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .lanes import BOOL, Kind, Lanes, builder, shaped, size_of
from .memory import Address

type Instruction = Any
type Reader = Callable[[Lanes], Lanes]

BUFFER_BYTES = 2**15  # More would not stay in the first-level cache.
# In cycles, as on most CPUs. A call is an intrinsic, nearly always a multiply-add. Others take 1.
_LATENCY = {"fdiv": 11, "call": 4, "fmul": 3, "fadd": 3, "fsub": 3, "fcmp": 2, "bitcast": 0}
_HIDDEN = 30  # The longest chain that the next steps' instructions hide.
_LOOP_COST, _CARRY_COST = 3, 2  # In instructions: of one more stage, and of a store with its load.
_MOST_INSTRUCTIONS = 400  # The search for cuts takes the square of their number.


def _starts(code: Sequence[Instruction], hidden: float) -> tuple[int, ...]:
    """Where stages should begin. An instruction costs more the longer its stage's chain is."""
    last_use = {operand: n for n, user in enumerate(code) for operand in user.operands}
    live = [sum(last_use.get(x, 0) >= n for x in code[:n]) for n in range(len(code))]
    best: list[tuple[float, tuple[int, ...]]] = [(0, ())]
    for stop in range(1, len(code) + 1):
        waiting: dict[Instruction, int] = {}  # The longest chain that follows a value.
        longest, options = 0, []
        for start in reversed(range(stop)):
            chain = waiting.get(code[start], 0) + _LATENCY.get(code[start].opname, 1)
            waiting |= {x: max(waiting.get(x, 0), chain) for x in code[start].operands}
            longest, (cost, starts) = max(longest, chain), best[start]
            cost += (stop - start) * max(1, longest / hidden) + live[start] * _CARRY_COST
            options.append((cost + _LOOP_COST, (*starts, start)))
        best.append(min(options))
    return best[-1][1]


class Stages:
    """Straight code without side effects, which is recorded once and then laid out in loops."""

    def __init__(self, flag: Kind, buffer: Address, steps: int) -> None:
        """Each loop has at most so many `steps`. Masks are carried as integers of type `flag`."""
        self._flag, self._buffer, self._steps = flag, buffer, steps
        self._readers: dict[Any, Reader] = {}
        self._code: list[Instruction] = []
        self._first: dict[Instruction, Instruction] = {}  # That computes the same.
        self._stage: dict[Instruction, int] = {}
        self._offsets: dict[Instruction, int] = {}  # In the buffer, of what a later stage needs.

    def input(self, kind: Kind, width: int, read: Reader) -> Lanes:
        """Stands for what `read` gives at a step. Each stage that needs it reads it anew."""
        value = ir.Argument(builder().function, shaped(kind, width))
        self._readers[value] = read
        return Lanes(value)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Code that depends on no input stays where it is, ahead of the loops."""
        block = builder().block
        start, varying = len(block.instructions), set(self._readers)
        seen: dict[tuple[str, ...], Instruction] = {}
        yield
        assert builder().block is block, "a step cannot branch"
        recorded, block.instructions[start:] = block.instructions[start:], []
        for x in recorded:
            # LLVM would not find work that two stages repeat.
            operands = [self._first.get(operand, operand) for operand in x.operands]
            names = (f"{operand.type} {operand.get_reference()}" for operand in operands)
            key = x.opname, getattr(x, "op", ""), str(x.type), *names
            self._first[x] = seen.setdefault(key, x)
            if varying.isdisjoint(operands):
                block.instructions.append(x)
            elif self._first[x] is x:
                x.operands = operands
                varying.add(x)
                self._code.append(x)
        builder().position_at_end(block)

    def cut(
        self, early: Iterable[Sequence[Lanes]], late: Sequence[Lanes], fission: bool
    ) -> tuple[list[int], int]:
        """The first stage that has each `early` group of values, and the last, which has `late`."""
        groups = [[self._first.get(x.ir, x.ir) for x in group] for group in (*early, late)]
        needed = {x for group in groups for x in group}
        for instruction in reversed(self._code):
            needed.update(instruction.operands if instruction in needed else ())
        self._code = code = [x for x in self._code if x in needed]
        hidden = float(_HIDDEN)
        while True:
            starts = _starts(code, hidden) if fission and len(code) <= _MOST_INSTRUCTIONS else ()
            self._stage = {x: sum(n >= start for start in starts[1:]) for n, x in enumerate(code)}
            due = [max(self._stage.get(x, 0) for x in group) for group in groups[:-1]]
            due.append(len(starts[1:]))
            users = [*((x.operands, self._stage[x]) for x in code), *zip(groups, due, strict=True)]
            carried = {x for used, n in users for x in used if self._stage.get(x, n) < n}
            self._offsets, end = {}, 0
            for x in filter(carried.__contains__, code):
                self._offsets[x], end = end, end + self._bytes(x) * self._steps
            if end <= BUFFER_BYTES:
                return due[:-1], due[-1]
            hidden *= 1.5

    def _kind(self, value: Instruction) -> Kind:
        return self._flag if (kind := Lanes(value).kind) == BOOL else kind

    def _bytes(self, value: Instruction) -> int:
        return size_of(self._kind(value)) * Lanes(value).width

    def emit(self, stage: int, step: Lanes, first_step: Lanes) -> Reader:
        """Emit one step of a stage, and return what gives a recorded value there."""
        here: dict[Any, Any] = {}

        def place(value: Instruction) -> Address:
            return self._buffer + ((step - first_step) * self._bytes(value) + self._offsets[value])

        def resolved(value: Any) -> Any:
            if value not in here and value in self._readers:
                here[value] = self._readers[value](step).ir
            elif value not in here and self._stage.get(value, stage) < stage:
                held = place(value).load(self._kind(value), Lanes(value).width)
                here[value] = (held < 0 if Lanes(value).kind == BOOL else held).ir
            return here.get(value, value)

        for x in (x for x in self._code if self._stage[x] == stage):
            x.operands, x.parent = list(map(resolved, x.operands)), builder().block
            x.parent.instructions.append(x)
            builder().position_at_end(x.parent)
            if x in self._offsets:
                value = Lanes(x)
                place(x).store(-value.to(self._flag) if value.kind == BOOL else value)
        return lambda value: Lanes(resolved(self._first.get(value.ir, value.ir)))
