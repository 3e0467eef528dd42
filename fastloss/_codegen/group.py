"""Evaluate a formula on one group of rows: weights, the precise retry, derivatives and results."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from .abi import (
    FACTOR,
    HEAVIEST,
    LIGHTEST,
    MEAN,
    SAMPLE_WEIGHT,
    SEED,
    VALUE,
    WEIGHT,
    Status,
    Workspace,
)
from .args import KernelArgs
from .formula import Derivative, Named, Outcome, Reducer, Step, Visit
from .refs import Ref
from .samples import Samples, checked, damped
from .simd.control import Variable, when
from .simd.lanes import F32, F64, Kind, Lanes, constant, maximum, where
from .split import SplitReduction
from .sweep import Sweep

# Hand-made gradients lift a divisor by up to 2^60 (1e18). Times that, or times a gradient as small,
# a scale within this of 1 stays in float32's range (1e±38).
_LARGEST_SCALE = 1e20


def is_immoderate(scale: Lanes) -> Lanes:
    size = abs(scale)
    return (size > 0) & (size < 1 / _LARGEST_SCALE) | (size > _LARGEST_SCALE)


@dataclass
class Group:
    """The `Rows` that a formula sees."""

    args: KernelArgs
    refs: Mapping[str, Ref]
    split: SplitReduction
    real: Kind
    own: Lanes  # One lane for each row.
    present: Lanes  # Those, and their repeats in a packed vector.
    active: Lanes
    classes: Lanes
    precise: bool = False
    swept: bool = False
    columns: dict[str, Lanes] = field(default_factory=dict)

    @property
    def derivatives(self) -> tuple[Derivative, ...]:
        return self.args.spec.derivatives

    @property
    def elementwise(self) -> set[str]:
        return {name for name, ref in self.refs.items() if ref.operand.per_class}

    def parameter(self, name: str) -> Lanes:
        return self.args.parameter(name)

    def column(self, operand: str) -> Lanes:
        if operand not in self.columns:
            self.columns[operand] = self.refs[operand].read_column(self.own)
        return self.columns[operand]

    def pick(self, operand: str, index: Lanes, only: Lanes) -> Lanes:
        return self.refs[operand].pick(index, only, self.own).to(self.real)

    def sweep(self, *reducers: Reducer, wide: bool = False, only: Lanes | None = None) -> Named:
        fission = not self.precise  # That trace is seldom run, and should compile fast.
        sweep = Sweep(self.args, self.refs, reducers, self.real, self.present, self.swept, fission)
        self.swept = True
        rows = self.active if only is None else only
        return self.split.run(sweep, rows, F64 if wide else self.real)


def evaluate(
    args: KernelArgs,
    refs: Mapping[str, Ref],
    split: SplitReduction,
    own: Lanes,
    tally: Mapping[str, Variable],
    status: Variable,
    give_up: Callable[[], None] | None,
) -> Lanes:
    """Write the group's results, add to the tally, and return the invalid rows.

    A kernel without the precise trace calls `give_up` when it needs one.
    """
    spec, formula, factor = args.spec, args.spec.formula, args.parameter(FACTOR)
    present = own | args.packed
    rows = Group(args, refs, split, spec.real, own, present, present, split.row_length)
    weight, rows.active = _weights(rows, formula.counted(rows))
    held = Variable.of(where(own, weight, 0)).evict()
    scale = weight * (factor * args.posted(Workspace.SCALE))
    if SEED in refs.keys() - rows.elementwise:
        scale *= rows.column(SEED)

    outcome = formula(rows)
    flags = [rows.active & flag for flag in outcome.flags]
    doubt = rows.active & ~outcome.good
    results = {key: Variable.of(value.to(F64)) for key, value in _results(outcome).items()}
    if outcome.grads and spec.derivatives:
        if spec.single:
            doubt |= rows.active & is_immoderate(scale)
        overflowed = _differentiate(replace(rows, active=present & ~doubt), outcome, weight, scale)
        doubt |= rows.active & overflowed
    with when(doubt.any(), likely=False):
        if give_up:
            give_up()
        else:
            again = replace(rows, real=F64, precise=True, active=doubt)
            outcome = formula(again)
            outcome.value = where(outcome.good, outcome.value, math.nan)
            for key, value in _results(outcome).items():
                results[key].set(where(doubt, value, results[key].get()))
            if outcome.grads and spec.derivatives:
                _differentiate(again, outcome, weight, scale)
    split.finish()
    for number, flag in enumerate(flags):
        status.set(status.get() | where(flag.any(), Status.FLAG << number, 0))

    weight = held.get()
    final = {key: result.get() for key, result in results.items()}
    samples = Samples(final[VALUE], weight)
    final[VALUE] = samples.value * factor
    # An invalid row keeps its weight, so that it spoils no other row's share of a mean's gradient.
    final[WEIGHT] = maximum(final[WEIGHT] * weight if WEIGHT in final else weight, 0)  # Never NaN.
    for key in outcome.extras:
        final[key] = where(samples.counted, final[key], samples.filler(F64))
    if MEAN in refs:
        divisor = where(final[WEIGHT] >= LIGHTEST, final[WEIGHT], math.nan)
        final[MEAN] = final[VALUE] / where(divisor <= HEAVIEST, divisor, math.nan)
    for name, ref in refs.items():
        if ref.operand.written and not ref.operand.per_class:
            with when(ref.given):
                ref.write_column(final[name], own)

    with when(~refs[MEAN if MEAN in refs else VALUE].given):  # Or else no one reads their sum.
        _add(tally, {"total": final[VALUE], "weight": final[WEIGHT]})
    if outcome.moments:
        _add(tally, {key: where(own, final[key], 0) for key in outcome.moments})
    else:
        with when(args.posted(Workspace.MOMENTS) > 0):
            terms = samples.moments(factor, final[WEIGHT], args.posted(Workspace.CENTRE))
            _add(tally, {key: a * b for key, (a, b) in terms.items()})
    return samples.invalid


def _weights(rows: Group, counted: Lanes) -> tuple[Lanes, Lanes]:
    """Each row's, which is 0 if it is ignored or not there, and where they are positive."""
    weight, ref = Variable.of(constant(1, F64, counted.width)), rows.refs[SAMPLE_WEIGHT]
    active = Variable.of(counted)
    if not ref.operand.per_class:
        with when(ref.given):
            weight.set(checked(ref.read_column(rows.own)))
            active.set(counted & (weight.get() > 0))
    return where(counted, weight.get(), 0), active.get()


def _results(outcome: Outcome) -> dict[str, Lanes]:
    weight = {} if outcome.weight is None else {WEIGHT: outcome.weight}
    return {VALUE: outcome.value, **weight, **outcome.extras, **outcome.moments}


def _add(tally: Mapping[str, Variable], terms: Named) -> None:
    for key, term in terms.items():
        tally[key].set(tally[key].get() + term)


def _differentiate(rows: Group, outcome: Outcome, weight: Lanes, scale: Lanes) -> Lanes:
    """Write the derivatives, and return the rows in which one may have overflowed."""
    counted, filler = Samples(outcome.value.to(F64), weight).seeded(scale, rows.real)
    scale = scale.to(rows.real)
    checks = rows.args.spec.formula.rewrites and rows.real == F32

    def write(at: Step) -> None:
        derivatives = {}
        for output in rows.derivatives:
            found = outcome.grads[output](at, scale)
            derivatives[output] = where(counted, found, filler)
            at.write(str(output), damped(rows.args, output, derivatives, scale))
            if checks:
                at.add(f"size of {output}", found, found)

    sizes = rows.sweep(Visit(outcome.reads, write))
    return ~(sum(sizes.values(), scale.like(0)) < math.inf)
