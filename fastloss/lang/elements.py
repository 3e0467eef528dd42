"""Bind a call of a pointwise loss, whose samples are single elements."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.elements import Elements
from .._inputs import arrays, cures
from .._inputs import options as check
from .._inputs.arrays import Array, is_float
from .._inputs.errors import InputValueError, InvalidValueError
from .._interop.compute import compute
from .._runtime.call import COTANGENT, GROUPS, Binding, Call, Input, Request, Settings, Shape
from . import faults, shapes
from .declaration import Declaration, fits_float32, refuse_logits
from .domains import NUMBER, WEIGHT, Domain
from .graph import Expr, Level, TraceError, node, postorder
from .terms import GraphTerm

_EXACT_INTEGERS = 2**24  # In float32. Rounding cannot bring a larger one into a domain below this.


def of_logits(operand: str) -> str:
    """The fact that an operand is given as Logits."""
    return f"{operand} is logits"


class Pointwise(Declaration):
    options = frozendict({"reduction": "none", "axis": None, "errors": "raise"})
    broadcasts: ClassVar[bool] = False  # Otherwise the shapes must be equal, or a scalar's.

    @staticmethod
    def stand_in(name: str) -> Expr:
        return node("operand", data=name)

    @staticmethod
    def checked(root: Expr) -> Expr:
        if any(step.level == Level.ROW for step in postorder(root)):
            raise TraceError("lang.sum and lang.max need a row: use lang.rowwise, or reduction=")
        return root

    def array_domains(self, facts: frozenset[str]) -> dict[str, Domain]:
        return self.domains

    def needs_value(self, facts: frozenset[str], single: bool) -> bool:
        """Whether derivatives need it too: it may be NaN within the domains."""
        return True

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        operands, options = {name: inputs[name] for name in self.positional}, settings.options
        declared = self.array_domains(settings.facts)
        own = (name for name in inputs if name not in (SAMPLE_WEIGHT, GROUPS, COTANGENT))
        domains = {name: declared.get(name, NUMBER) for name in own}
        refuse_logits(inputs, [name for name, domain in domains.items() if domain.of_logits])
        logits = [name for name, given in operands.items() if given.logits]
        domains |= {name: domains[name].of_logits or NUMBER for name in logits}
        shape = _common_shape(operands, self.broadcasts)
        every = tuple(range(len(shape)))
        bindings = {
            n: Binding(n, shapes.trailing(every, len(x.shape))) for n, x in operands.items()
        }
        graph = self.specialised(
            settings.facts | {*inputs, *map(of_logits, logits)}, sub=partial(_exactly, operands)
        )
        for residue in set(graph.data_of("operand")) - inputs.keys():
            bindings[residue] = bindings[residue.removesuffix(" residue")]._replace(residue=True)
        if weights := inputs.get(SAMPLE_WEIGHT):
            # Only for its checks.
            shapes.sample_axes(SAMPLE_WEIGHT, weights, every, shape, request.whole)
        for name in (name for name in self.keyword_arrays if name in inputs):
            bindings[name] = shapes.weights_of_elements(name, inputs[name], shape)

        reduction = check.choice("reduction", options["reduction"], "none", "sum", "mean")
        reduced = (
            None if options["axis"] is None else check.axis_numbers(options["axis"], len(shape))
        )
        if reduced is not None and reduction == "none":
            raise ValueError("axis picks the axes to reduce, so it needs reduction='sum' or 'mean'")
        if request.whole and reduction != "none":
            shapes.refuse_outer_product(operands, shape, every if reduced is None else reduced)
        dtype = arrays.result_dtype(*(x.dtype for x in operands.values() if not x.weak))
        single = (
            dtype == np.float32
            and fits_float32(graph, settings.facts)
            and all(_fits_float32(operands[name], domains[name]) for name in operands)
        )
        with_value = request.with_value or self.needs_value(settings.facts, single)
        term = GraphTerm(graph, tuple(domains.items()), with_value)
        formula = Elements(term, request.kind == "moments")
        call = Call(
            formula,
            single,
            shape,
            bindings,
            dict.fromkeys(settings.parameters, math.nan),
            dtype,
            reduction,
            raises=check.choice("errors", options["errors"], "raise", "nan") == "raise",
            explain=partial(self._explain, domains | {SAMPLE_WEIGHT: WEIGHT}),
            each_element=True,
            reduced=None if reduced is None or len(reduced) == len(shape) else reduced,
            weighing=formula if weights else None,
        )
        return shapes.completed(call, inputs, request)

    def _explain(
        self,
        domains: Mapping[str, Domain],
        given: Mapping[str, Array],
        parameters: Mapping[str, float],
        _: Shape,
    ) -> ValueError:
        """Find the first element that is outside its domain, or else at which the value is NaN."""
        given = {name: given[name] for name in domains if name in given}
        found = faults.first_element(given, lambda name, runs: ~domains[name].holds(runs[name]))
        if found:
            return faults.breach(found[0], given[found[0]], found[1][found[0]], domains[found[0]])
        keywords = self.defaults | dict(parameters) | {**self.options, "errors": "nan"}
        values, last = tuple(keywords[name] for name in self.keywords), self.positional[-1]

        def undefined(name: str, runs: Mapping[str, Array]) -> Any:
            arguments = [runs.get(n) if n != SAMPLE_WEIGHT else None for n in self.arguments]
            return name == last and np.isnan(compute(self, arguments, values))

        if not (found := faults.first_element(given, undefined)):
            fact = f"{self.name} has values of both inf and -inf here, so their sum is NaN"
            return InputValueError(fact, [cures.OR_NAN])
        shown = {n: faults.element(given[n], found[1][n]) for n in self.positional}
        others = "".join(f" and {name} is {x!s}" for name, x in shown.items() if name != last)
        complaint = f"is {shown[last]!s}{others}, {faults.undefined(self.name)}"
        return InvalidValueError(last, found[1][last], complaint, [cures.OR_NAN])


def _exactly(operands: Mapping[str, Input], step: Expr) -> Expr:
    """The difference of two operands takes in what float64 rounds off 64-bit integers."""
    if step.op != "sub" or any(arg.op != "operand" for arg in step.args):
        return step
    wide = [not is_float(t := operands[x.data].dtype) and t.itemsize == 8 for x in step.args]
    a, b = (node("operand", data=f"{arg.data} residue") for arg in step.args)
    return step + (a - b) if all(wide) else step + a if wide[0] else step - b if wide[1] else step


def _fits_float32(given: Input, domain: Domain) -> bool:
    """Whether float32 holds the operand, and the ends of its domain."""
    ends = [end for end in (domain.low, domain.high) if math.isfinite(end)]
    if not all(abs(end) < _EXACT_INTEGERS and float(np.float32(end)) == end for end in ends):
        return False
    return arrays.fits_float32(given.dtype) or (not is_float(given.dtype) and len(ends) == 2)


def _common_shape(operands: Mapping[str, Input], broadcasts: bool) -> Shape:
    shapes = {given.shape for given in operands.values()}
    described = ", ".join(f"{name} has shape {given.shape}" for name, given in operands.items())
    if not broadcasts and len(shapes - {()}) > 1:
        raise ValueError(f"{described}: the shapes must be equal, or one side a scalar")
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{described}: they do not broadcast") from None
