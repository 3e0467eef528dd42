"""Measures of one row inside users' `@njit` functions, from the kernels' own formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import and_
from typing import Any

from .._codegen.abi import FACTOR
from .._codegen.inline.logits import register_logits
from .._codegen.inline.overloads import Program, Traced, Typed, overloaded, register_type
from .._codegen.inline.row import OneRow, evaluate
from .._codegen.simd.control import Variable, when
from .._codegen.simd.float_mode import standard_mode_inside
from .._codegen.simd.lanes import BOOL, F32, F64, Lanes, constant
from .._inputs.logits import Logits
from .._runtime.call import JUST_VALUE, Input, temperature_of
from ..lang.declaration import MODERATE_TEMPERATURE, Declaration
from ..lang.distributions.forms import LABELS
from ..lang.distributions.labels import FLOAT32_CLASSES
from ..lang.domains import NUMBER, Domain

_TEMPERATURE = Domain(1e-300, 1e300, "a temperature")


def _example(domain: Domain) -> float:
    """A value that selects the general code."""
    low, high = domain.low, domain.high
    candidates = 0.25, 3.0, low / 2 + high / 2, 2 * abs(low), -2 * abs(high)
    return next((x for x in candidates if domain.holds(x)), math.nan)


def _within(x: Lanes, least: float, most: float) -> Lanes:
    return x.equals(0) | (abs(x) >= least) & (abs(x) <= most)


class _Variant:
    """The call as Python would bind it, with the same temperature on all sides or not."""

    def __init__(self, loss: Declaration, typed: Mapping[str, Typed], alike: bool) -> None:
        self._loss = loss
        inputs = {}
        for name in loss.positional:
            dtype, is_vector, logits, _ = typed[name]
            if not (is_vector or name == loss.labels):
                raise TypeError(f"{name} must be a 1-D array")
            inputs[name] = Input((2,) * is_vector, dtype, logits or loss.implies_logits)
        self._tempered = [name for name in inputs if typed[name].tempered]
        temperatures = {name: 1.0 for name, given in inputs.items() if given.logits}
        temperatures |= {name: 2.0 + n * (not alike) for n, name in enumerate(self._tempered)}
        self._domains = {n: loss.domains.get(n, NUMBER) for n in typed if n not in inputs}
        examples = {name: _example(domain) for name, domain in self._domains.items()}
        for name in loss.required:
            if name not in examples:
                raise TypeError(f"it needs its parameter {name!r}")
        options = {**loss.fixed, **loss.defaults, **examples}
        for name in self._domains:
            if typed[name].is_vector:
                raise TypeError(f"{name} must be a number")
        settings = loss.settle([options[name] for name in loss.keywords], temperatures)
        self.call = call = loss.bind(inputs, settings, JUST_VALUE)
        self._constants = call.parameters | settings.parameters
        of_logits = any(given.logits for given in inputs.values())
        self._fewest = 2 if of_logits and options["normalize"] is None else 1

    def trace(self, given: Mapping[str, Traced]) -> Lanes:
        """NaN leaves the call to Python: an invalid one, or one whose parameter selects code."""
        vectors = {name: x.vector for name, x in given.items() if x.vector is not None}
        own = {name: x.number for name, x in given.items() if x.number is not None}
        numbers = {name: constant(x, F64) for name, x in self._constants.items()}
        classes, *others = (vector.length for vector in vectors.values())
        valid = [classes >= self._fewest, *(classes.equals(length) for length in others)]
        moderate = [constant(1, BOOL)]
        if LABELS in self.call.bindings:
            numbers[LABELS] = own[self.call.bindings[LABELS].argument]
            moderate.append(classes <= FLOAT32_CLASSES)
        for name in self._tempered:
            numbers[temperature_of(name)] = x = own[name]
            valid.append(_TEMPERATURE.holds(x))
            moderate.append(_within(x, 1 / MODERATE_TEMPERATURE, MODERATE_TEMPERATURE))
        for name, domain in self._domains.items():
            x = own[name]
            valid += domain.holds(x), *(~x.equals(special) for special in domain.special)
            key, x = (name, x) if name in numbers else (FACTOR, 1 / x.intrinsic("log"))
            numbers[key] = x
            moderate += [_within(x, *domain.moderate)] * self.call.single
        result = Variable.of(constant(math.nan, F64))
        with when(reduce(and_, valid), likely=True):
            row = OneRow(vectors, numbers, classes, F32 if self.call.single else F64)
            result.set(evaluate(self.call.formula, row, reduce(and_, moderate)) * numbers[FACTOR])
        return result.get()


@dataclass(frozen=True)
class _Answer:
    loss: Declaration
    names: tuple[str, ...]

    def __call__(self, *arguments: tuple[Any, ...]) -> float:
        values = (Logits(*x) if len(x) > 1 else x[0] for x in arguments)
        return self.loss(**dict(zip(self.names, values, strict=True)))


def _compile(loss: Declaration, typed: dict[str, Typed]) -> Program:
    if not loss.sides or loss.per_class or loss.grid:
        raise TypeError("only the measures of distributions and logsumexp work there")
    general = _Variant(loss, typed, alike=False)
    tempered = [name for name in typed if typed[name].tempered]
    alike = _Variant(loss, typed, alike=True) if len(tempered) > 1 else None

    def trace(given: Mapping[str, Traced]) -> Lanes:
        result = Variable(F64)
        with standard_mode_inside():
            same = constant(0, BOOL)
            if alike:
                first, *others = (x for name in tempered if (x := given[name].number) is not None)
                with when(same := reduce(and_, map(first.equals, others))):
                    result.set(alike.trace(given))
            with when(~same):
                result.set(general.trace(given))
        return result.get()

    return Program(general.call.dtype, trace, _Answer(loss, tuple(typed)))


@cache
def _type_of(loss: Declaration) -> Any:
    names = loss.keywords[loss.option_count :]
    optional = [name for name in names if loss.domains.get(name, NUMBER).is_traceable]
    return overloaded(loss.name, loss.positional, optional, partial(_compile, loss))


register_logits(Logits)
register_type(Declaration, _type_of)
