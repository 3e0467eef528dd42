"""The kernel's side of a pointwise loss: its graph, with the checks of its domains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import and_

from .._codegen.formula import Derivative, Rows, Step
from .._codegen.simd.lanes import Lanes, where
from .derivatives import derivative, seed
from .domains import NUMBER, Domain
from .graph import OPS, Expr, Graph, postorder
from .lowering import Lowering


@dataclass(frozen=True)
class GraphTerm:
    graph: Graph
    ranges: tuple[tuple[str, float, float, bool, bool], ...]  # Each operand's domain, in numbers.

    @property
    def _domains(self) -> dict[str, Domain]:
        return {name: Domain(low, high, "", *ends) for name, low, high, *ends in self.ranges}  # type: ignore[arg-type]

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._domains, *self.graph.data_of("operand")]))

    @property
    def overflows(self) -> bool:
        small = all(domain.low >= -1 and domain.high <= 1 for domain in self._domains.values())
        return not small or any(OPS[op].grows for op, *_ in self.graph.steps)

    def __call__(self, rows: Rows, at: Step) -> tuple[Lanes, Callable[[Derivative, Lanes], Lanes]]:
        root, domains = self.graph.root, self._domains
        lower = Lowering(rows, domains).inside(at)
        value, heard = lower(root), _nan_sources(root)
        tests = [
            domain.holds(at[name])
            for name, domain in domains.items()
            if name not in heard or domain != Domain(NUMBER.low, NUMBER.high, "")
        ]

        def grad(wanted: Derivative, scale: Lanes) -> Lanes:
            lower.known[seed()] = scale
            return lower(derivative(root, *wanted))

        return where(reduce(and_, tests), value, math.nan) if tests else value, grad


def _nan_sources(root: Expr) -> set[str]:
    """The operands whose NaN is sure to reach the result, and so needs no check."""
    found: dict[Expr, set[str]] = {}
    for step in postorder(root):
        sources = [found[arg] for arg in step.args]
        if step.op == "operand":
            found[step] = {step.data}
        elif step.op == "where":
            found[step] = sources[1] & sources[2]
        else:
            found[step] = set().union(*sources) if OPS[step.op].strict else set()
    return found[root]
