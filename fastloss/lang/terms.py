"""The kernel's side of a pointwise loss: its graph, with the checks of its domains."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from .._codegen.formula import Derivative, Rows, Step
from .._codegen.simd.lanes import Lanes, fma, where
from .derivatives import derivative, seed
from .domains import Domain
from .graph import OPS, Expr, Graph, lift, postorder
from .lowering import Lowering

_LONG_CHAINS = "exp", "expm1", "log1p", "pow", "sigmoid", "softplus", "tanh"


@dataclass(frozen=True)
class GraphTerm:
    graph: Graph
    domains: tuple[tuple[str, Domain], ...]
    with_value: bool = True  # Otherwise it is 0 throughout the domains.

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*dict(self.domains), *self.graph.data_of("operand")]))

    @property
    def overflows(self) -> bool:
        small = all(domain.low >= -1 and domain.high <= 1 for _, domain in self.domains)
        return not small or any(OPS[op].grows for op, *_ in self.graph.steps)

    @property
    def effort(self) -> float:
        """A short formula goes at the speed of the cache."""
        return 0.5 if len(self.graph.steps) < 8 else 1

    @property
    def is_serial(self) -> bool:
        """Not with many operands, each of which has a buffer of the vectors' width on the stack."""
        return len(self.operands) <= 2 and any(op in _LONG_CHAINS for op, *_ in self.graph.steps)

    def fits(self, rows: Rows) -> Lanes:
        return Lowering(rows, {}).fits(self.graph.root)

    def __call__(self, rows: Rows, at: Step) -> tuple[Lanes, Callable[[Derivative, Lanes], Lanes]]:
        root, domains = self.graph.root, dict(self.domains)
        lower = Lowering(rows, domains).inside(at)
        shown = root if self.with_value else lift(0)
        value, heard = lower(shown), _nan_sources(shown)
        for name, domain in domains.items():
            x = at[name]
            if not (domain.holds(math.inf) or domain.holds(-math.inf)) and domain.high == math.inf:
                # Times 0, all but a finite number is NaN: one instruction in place of two tests.
                value, domain = fma(x, 0, value), replace(domain, open_high=False)
                domain = replace(domain, open_low=domain.open_low and domain.low > -math.inf)
                heard = heard | {name}
            if name not in heard or not (domain.holds(math.inf) and domain.holds(-math.inf)):
                value = where(domain.holds(x), value, math.nan)

        def grad(wanted: Derivative, scale: Lanes) -> Lanes:
            lower.known[seed()] = scale
            return lower(derivative(root, *wanted))

        return value, grad


def _nan_sources(root: Expr) -> set[str]:
    """The operands whose NaN is sure to reach the result, and so needs no check."""
    found: dict[Expr, set[str]] = {}
    for step in postorder(root):
        sources = [found[arg] for arg in step.args]
        if step.op == "operand":
            found[step] = {step.data}
        elif step.op in ("with slope", "with finite slope"):
            found[step] = sources[0]
        elif step.op == "where":
            # A comparison with NaN is false, and so picks the second branch.
            test = step.args[0]
            compared = test.args if test.op in ("less", "at most", "equal") else ()
            found[step] = sources[1].union(*(found[arg] for arg in compared)) & sources[2]
        else:
            found[step] = set().union(*sources) if OPS[step.op].strict else set()
    return found[root]
