"""Bind a call of a rowwise loss: which form each distribution has, and which formula serves."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.formula import Derivative, Formula, Unit
from .._codegen.jobs.shortcut import Shortcut
from .._inputs import options as check
from .._inputs.arrays import is_float, result_dtype
from .._runtime.call import COTANGENT, Binding, Call, Input, Request, Settings, temperature_of
from . import shapes
from .declaration import ONE_TEMPERATURE, Declaration, Signature, fits_float32, refuse_logits
from .distributions import labels
from .distributions.distance import OneSweep
from .distributions.faults import RowFaults
from .distributions.forms import LABELS, FormName, Forms, tolerance_of
from .distributions.nodes import Distribution, expansion
from .graph import Graph, Level
from .sweeps import Completed, GraphRows, Slack

# 1%, and enough more that a row such as [0.33, 0.33, 0.33] passes however it rounds.
SUM_TOLERANCE = 0.010001
RAW, NO_VALUE = "a side is not normalised", "only derivatives are wanted"


class Rowwise(Declaration):
    options = frozendict(
        {"axis": -1, "normalize": None, "reduction": "none", "errors": "raise", "keepdims": False}
    )
    stand_in = Distribution
    # Whether its value stays the same if the classes that one side lacks are merged into one.
    lumps = False

    def __init__(self, signature: Signature, graph: Graph) -> None:
        self.sides = tuple(name for name in signature.operands if name != self.grid)
        if bounded := set(self.sides) & dict(signature.domains).keys():
            raise TypeError(f"{min(bounded)} is a distribution, which takes no other domain")
        self.per_class = graph.root.level == Level.ELEMENT
        super().__init__(signature, graph)

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula | None:
        """A formula to use in place of the graph's, with derivatives by the last operand."""
        return None

    def slack(self, facts: frozenset[str]) -> Slack:
        return Slack()

    def is_symmetric(self, parameters: Mapping[str, float]) -> bool:
        return False

    def shortcut(self, single: bool, parameters: Mapping[str, float]) -> Shortcut | None:
        """For all pairs of normalised rows."""
        return None

    def from_sparse(self, *call: Any) -> Any:
        from . import sparse  # It declares losses of its own, with this class.

        return sparse.run(self, *call)

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        refuse_logits(inputs, () if self.grid else self.sides)
        options = settings.options
        normalize = check.choice("normalize", options["normalize"], None, True, False)
        reduction = check.choice("reduction", options["reduction"], "none", "sum", "mean")
        labelled = labels.find(self, inputs, options["axis"])
        sides = {name: inputs[name] for name in self.sides if name != labelled}
        shape, axis = shapes.broadcast_rows(sides, options["axis"])
        every = tuple(range(len(shape)))
        rows = shapes.without(every, axis)
        if request.whole and normalize is None:
            labels.refuse_unclear_rows(self, inputs, labelled, shape, axis)
        if request.whole and (reduction != "none" or request.kind == "columns"):
            shapes.refuse_outer_product(sides, shape, every)
        bindings = {
            name: Binding(name, shapes.trailing(every, len(side.shape)), picked=bool(labelled))
            for name, side in sides.items()
        }
        forms = {
            name: form_of(side, normalize, temperature_of(name) in settings.facts)
            for name, side in sides.items()
        }
        parameters = dict.fromkeys(settings.parameters, math.nan) | {
            tolerance_of(name): tolerance(form) for name, form in forms.items()
        }
        if labelled:
            axes = labels.axes(labelled, inputs[labelled], sides, shape, axis)
            bindings[LABELS] = Binding(labelled, axes, per_class=False)
        parameters |= labels.parameters(labelled, settings.facts, request) if self.labels else {}
        if weights := inputs.get(SAMPLE_WEIGHT):
            axes = shapes.sample_axes(SAMPLE_WEIGHT, weights, rows, shape, request.whole)
            bindings[SAMPLE_WEIGHT] = Binding(SAMPLE_WEIGHT, axes, per_class=False)

        facts = settings.facts | {*inputs, *bindings, *[RAW] * ("raw" in forms.values())}
        facts |= set() if request.with_value else {NO_VALUE}
        graph = _expanded(self, facts, frozendict(forms))
        each_element = self.per_class
        weighed = request.kind == "derivatives" and COTANGENT in inputs
        if each_element and (reduction != "none" or not (request.kind == "value" or weighed)):
            hint = "" if self.works_in_place else ": for one a row, put lang.sum around its formula"
            raise ValueError(
                f"{self.name} has a value for each class, and so no sum or mean, and a "
                f"derivative only with a cotangent{hint}"
            )
        formula = self._formula(graph, forms, facts, request)
        logits = [side.logits for side in sides.values()]
        single = (
            all(is_float(side.dtype) and side.dtype.itemsize <= 4 for side in sides.values())
            and fits_float32(graph, facts)
            and formula.fits_float32(shape[axis])
            and not (labelled and request.derivatives and shape[axis] > labels.FLOAT32_CLASSES)
            # A derivative by probabilities may divide by them masses that float32's exp flushes.
            and not (any(logits) and any(not inputs[x].logits for x, _ in request.derivatives))
        )
        call = Call(
            formula,
            single,
            shape,
            bindings,
            parameters,
            result_dtype(*(side.dtype for side in sides.values())),
            reduction,
            raises=check.choice("errors", options["errors"], "raise", "nan") == "raise",
            explain=RowFaults(self, bindings, forms, shape, axis),
            class_axis=axis,
            each_element=each_element,
            keepdims=check.choice("keepdims", options["keepdims"], False, True),
            weighing=Unit() if weights else None,
        )
        return shapes.completed(call, inputs, request)

    def _formula(
        self, graph: Graph, forms: Forms, facts: frozenset[str], request: Request
    ) -> Formula:
        handmade = self.handmade(forms, facts)
        orders = range(1, handmade.orders + 1) if handmade else ()
        own = [Derivative(self.positional[-1], order) for order in orders]
        lacking = tuple(wanted for wanted in request.derivatives if wanted not in own)
        slack = Slack() if request.derivatives else self.slack(facts)
        derived = GraphRows(graph, tuple(forms.items()), ONE_TEMPERATURE in facts, lacking, slack)
        return derived if not handmade else Completed(handmade, derived) if lacking else handmade


class Distance(Rowwise):
    """It is symmetric, and its bound has an absolute part, far above any mass that underflows."""

    lumps = True
    one_sweep: type[OneSweep]

    def _formula(
        self, graph: Graph, forms: Forms, facts: frozenset[str], request: Request
    ) -> Formula:
        found = super()._formula(graph, forms, facts, request)
        plain = [*forms.values()] == ["probabilities"] * 2 and not request.derivatives
        return self.one_sweep(found) if plain else found

    def slack(self, facts: frozenset[str]) -> Slack:
        return Slack(underflow=True)

    def is_symmetric(self, parameters: Mapping[str, float]) -> bool:
        return True


class SmoothDivergence(Distance):
    """Near 0 it is a multiple of Σ(p - q)² / q."""

    def slack(self, facts: frozenset[str]) -> Slack:
        return Slack(underflow=True, drift=True)


@lru_cache(256)  # It is most of the time that binding takes.
def _expanded(loss: Rowwise, facts: frozenset[str], forms: Forms) -> Graph:
    return loss.specialised(facts, **expansion(forms, bool(loss.grid)))


def tolerance(form: FormName) -> float:
    return SUM_TOLERANCE if form == "probabilities" else math.inf


def form_of(side: Input, normalize: bool | None, tempered: bool) -> FormName:
    if side.logits:
        return "tempered" if tempered else "logits"
    if normalize is False:
        return "raw"
    return "probabilities" if normalize is None and is_float(side.dtype) else "weights"
