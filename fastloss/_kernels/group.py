"""Evaluate a formula on one group of rows: weights, the precise retry, gradients and results."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from .._formulas.interface import SPREAD, Named, Outcome, Part, Step, Visit, spread
from .._simd.control import Variable, when
from .._simd.lanes import F64, Kind, Lanes, constant, where
from .frame import Plan, Status
from .operands import Directions, Port
from .segments import Replay
from .sweep import Sweep


@dataclass
class Group:
    """The `Rows` that a formula sees."""

    directions: Directions
    ports: Mapping[str, Port]
    replay: Replay
    real: Kind
    present: Lanes
    active: Lanes
    classes: Lanes
    precise: bool = False
    swept: bool = False
    columns: dict[str, Lanes] = field(default_factory=dict)

    @property
    def differentiates(self) -> bool:
        return "gradient" in self.ports

    def setting(self, name: str) -> Lanes:
        return self.directions.setting(name)

    def column(self, operand: str) -> Lanes:
        if operand not in self.columns:
            self.columns[operand] = self.ports[operand].read_column(self.present)
        return self.columns[operand]

    def pick(self, operand: str, index: Lanes, only: Lanes) -> Lanes:
        return self.ports[operand].pick(index, only).to(self.real)

    def sweep(self, *parts: Part, wide: bool = False, only: Lanes | None = None) -> Named:
        sweep = Sweep(self.directions, self.ports, parts, self.real, self.present, self.swept)
        self.swept = True
        rows = self.active if only is None else only
        return self.replay.run(sweep, rows, F64 if wide else self.real)


def evaluate(
    directions: Directions,
    ports: Mapping[str, Port],
    replay: Replay,
    present: Lanes,
    tally: Mapping[str, Variable],
    status: Variable,
    give_up: Callable[[], None] | None,
) -> Lanes:
    """Write the group's results, add to the tally, and return the invalid rows.

    A kernel without the precise trace calls `give_up` when it needs one.
    """
    spec, formula = directions.spec, directions.spec.formula
    rows = Group(directions, ports, replay, spec.real, present, present, directions[Plan.CLASSES])
    weights = Variable.of(constant(1, F64, spec.width))
    active = Variable.of(formula.counted(rows))
    invalid = Variable.of(present.like(0))
    with when(ports["sample_weight"].given):
        weight = ports["sample_weight"].read_column(present)
        invalid.set(active.get() & ~((weight >= 0) & (weight < math.inf)))
        active.set(active.get() & (weight > 0) & ~invalid.get())
        weights.set(weight)
    rows.active, weight = active.get(), weights.get()
    factor = weight * directions.setting("factor")

    outcome = formula(rows)
    flags = [rows.active & flag for flag in outcome.flags]
    doubt = rows.active & ~outcome.good
    if spec.single and rows.differentiates:
        # Beyond these, the scale times a `divisor_lift` or a small slope leaves float32's range.
        scale = factor * directions.setting("scale")
        doubt |= rows.active & ((scale < 1e-20) | (scale > 1e20))
    results = {key: Variable.of(value.to(F64)) for key, value in _results(outcome).items()}
    if give_up:
        with when(doubt.any(), likely=False):
            give_up()
    _write_gradient(replace(rows, active=present & ~doubt), outcome, factor, rows.active, invalid)
    if not give_up:
        with when(doubt.any(), likely=False):
            again = replace(rows, real=F64, precise=True, active=doubt)
            outcome = formula(again)
            invalid.set(invalid.get() | doubt & ~outcome.good)
            for key, value in _results(outcome).items():
                results[key].set(where(doubt, value, results[key].get()))
            _write_gradient(again, outcome, factor, doubt & outcome.good, invalid)
    replay.finish()
    for number, flag in enumerate(flags):
        status.set(status.get() | where(flag.any(), Status.FLAG << number, 0))

    counted, filler = rows.active & ~invalid.get(), _filler(invalid.get(), F64)
    final = {key: result.get() for key, result in results.items()}
    final["value"] = final["value"] * factor
    # An invalid row keeps its weight, so that it spoils no other row's share of a mean's gradient.
    if "weight" in final:
        weight = final["weight"] * weight
    kept = {"weight": where(rows.active, weight, 0), "count": final.get("count", counted.to(F64))}
    final = {key: where(counted, value, filler) for key, value in final.items()} | kept
    for name, port in ports.items():
        if port.operand.written and not port.operand.per_class:
            with when(port.given):
                port.write_column(final[name], present)
    _add_to_tally(directions, tally, final)
    return invalid.get()


def _results(outcome: Outcome) -> dict[str, Lanes]:
    weight = {} if outcome.weight is None else {"weight": outcome.weight}
    return {"value": outcome.value, **weight, **outcome.extras, **outcome.tally}


def _filler(invalid: Lanes, kind: Kind) -> Lanes:
    """What stands for a row that has no result: NaN if it is invalid, and 0 if it is ignored."""
    return where(invalid, constant(math.nan, kind), 0)


def _write_gradient(
    rows: Group, outcome: Outcome, factor: Lanes, counted: Lanes, invalid: Variable
) -> None:
    if not rows.differentiates:
        return
    scale, filler = (
        (factor * rows.setting("scale")).to(rows.real),
        _filler(invalid.get(), rows.real),
    )

    def write(at: Step) -> None:
        assert outcome.slope is not None
        at.write("gradient", where(counted, outcome.slope(at, scale), filler))

    rows.sweep(Visit(outcome.reads, write))


def _add_to_tally(directions: Directions, tally: Mapping[str, Variable], final: Named) -> None:
    def add(terms: Named) -> None:
        for key, term in terms.items():
            tally[key].set(tally[key].get() + term)

    add({"total": final["value"], "weight": final["weight"]})
    with when(directions.setting("moments") > 0):
        add({"count": final["count"]})
        if SPREAD[0] in final:
            add({key: final[key] for key in SPREAD})
        else:
            add(spread(final["value"], final["weight"], directions.setting("centre")))
