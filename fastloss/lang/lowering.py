"""Turn the nodes of a graph into a kernel's instructions."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any, Self

from .._codegen.formula import Rows, Step, everywhere
from .._codegen.simd.lanes import BOOL, F64, Lanes, constant, limits
from .._codegen.simd.special import Bounds
from .domains import Domain
from .graph import OPS, Expr, Level, postorder


class Lowering:
    """Numbers that a whole call shares are float64 scalars. All others are vectors."""

    at: Step

    def __init__(self, rows: Rows, domains: Mapping[str, Domain]) -> None:
        self.rows, self._domains = rows, domains
        self.known: MutableMapping[Expr, Any] = {}

    def inside(self, at: Step) -> Self:
        """For one step of a sweep, whose values do not outlive it."""
        inner = object.__new__(type(self))
        vars(inner).update(vars(self), at=at, known=ChainMap({}, self.known))
        return inner

    def __call__(self, root: Expr) -> Lanes:
        for step in postorder(root, leaves=self.known):
            if step.op not in ("constant", "truth"):
                self.known[step] = self._emit(step)
        return self._as_argument(root, vector=True, logical=False)

    def _emit(self, step: Expr) -> Any:
        op, vector = OPS[step.op], step.level > Level.CALL
        assert op.emit, f"{step} has no value here"
        takes_truths = step.op in ("and", "or", "not")
        args = [
            self._as_argument(arg, vector, takes_truths or (step.op == "where" and not place))
            for place, arg in enumerate(step.args)
        ]
        return op.emit(self, step, *args) if op.in_context else op.emit(*args)

    def _as_argument(self, step: Expr, vector: bool, logical: bool) -> Lanes:
        """A truth that is used as a number is 0 or 1."""
        model = everywhere(self.rows, 0) if vector else constant(0, F64)
        if step.op == "constant":
            return model.like(float(step.data))
        found = constant(step.data == "True", BOOL) if step.op == "truth" else self.known[step]
        return found.spread(model.width) if logical else model.like(found.to(model.kind))

    def fits(self, *roots: Expr) -> Lanes:
        """Whether the vectors' type holds what is computed from the parameters alone."""
        info, found = limits(self.rows.real), constant(1, BOOL)
        for step in postorder(*roots):
            if step.level == Level.CALL and OPS[step.op].grows:
                self(step)
                size = abs(self.known[step])
                found &= size.equals(0) | (size >= float(info.tiny)) & (size <= float(info.max))
        return found

    def bounds(self, step: Expr) -> Bounds:
        """What a node's value lies within, if the operands are valid."""
        if step.op == "neg":
            low, high = self.bounds(step.args[0])
            return -high, -low
        if step.op == "operand" and (domain := self._domains.get(step.data)):
            return domain.low, domain.high
        return OPS[step.op].bounds
