"""The expression graph that a formula is traced into."""

import numbers
import operator
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from .._codegen.simd.special import ANY, Bounds


class TraceError(TypeError):
    """A formula does something that cannot be compiled."""


class Level(IntEnum):
    """What a value changes with."""

    CALL = 0
    ROW = 1
    ELEMENT = 2


@dataclass(frozen=True)
class Op:
    # From the arguments' lanes. If `in_context`, the Lowering and the node come first.
    emit: Callable[..., Any] | None = None
    # For each argument: (its tangent, the node, all arguments) -> its share of the node's tangent.
    partials: tuple[Callable[..., Expr] | None, ...] = ()
    level: Level | None = None  # By default, the highest of its arguments'.
    in_context: bool = False
    logical: bool = False  # Its value is true or false.
    strict: bool = True  # NaN in any argument gives NaN.
    grows: bool = False  # It can overflow on arguments of moderate size.
    bounds: Bounds = ANY
    # (seed, node) -> its whole derivative by the operand that is its first argument. A quantity of
    # the row that is no plain sum needs this, and so does one whose partials would cancel.
    gradient: Callable[[Expr, Expr], Expr] | None = None


OPS: dict[str, Op] = {}
_nodes: dict[tuple[Any, ...], Expr] = {}
_MULTIPLIED_OUT = 8  # The highest power that is a product: its 7 roundings stay within the bounds.
_NUMPY_OPERATORS: dict[Any, str] = {
    **{np.add: "radd", np.subtract: "rsub", np.multiply: "rmul", np.divide: "rtruediv"},
    **{np.less: "gt", np.less_equal: "ge", np.greater: "lt", np.greater_equal: "le"},
    **{
        np.power: "rpow",
        np.equal: "eq",
        np.not_equal: "ne",
        np.bitwise_and: "and",
        np.bitwise_or: "or",
    },
}
_CURES = {"abs": "abs()", "absolute": "abs()", "power": "**", "square": "** 2"}


def _binary(op: str, swap: bool = False) -> Callable[[Expr, Value], Expr]:
    return lambda a, b: node(op, b, a) if swap else node(op, a, b)


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TraceError(problem)

    return refuse


def _refuse_numpy(name: str) -> NoReturn:
    cure = _CURES.get(name, f"lang.{name}" if name in OPS else "the functions of fastloss.lang")
    raise TraceError(f"np.{name} needs an array, and this value is traced: use {cure}")


class Expr:
    """A number in a formula. Its operators record a step, and compute nothing.

    Equal expressions are one object, so shared work is done once.
    """

    __slots__ = ("args", "data", "level", "op")

    def __init__(self, op: str, args: tuple[Expr, ...], data: str) -> None:
        self.op, self.args, self.data = op, args, data
        own = OPS[op].level
        self.level: Level = max((a.level for a in args), default=Level.CALL) if own is None else own

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __rpow__ = _binary("pow", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("at most"), _binary("at most", swap=True)
    __hash__ = object.__hash__

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return node("equal", self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: Value) -> Expr:
        return node("and", condition(self, "&"), condition(other, "&"))

    def __or__(self, other: Value) -> Expr:
        return node("or", condition(self, "|"), condition(other, "|"))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Expr:
        return node("not", condition(self, "~"))

    def __neg__(self) -> Expr:
        return node("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return node("abs", self)

    def __pow__(self, exponent: Value) -> Expr:
        power = float(lift(exponent).data) if lift(exponent).op == "constant" else np.nan
        if power == 0.5:
            return node("sqrt", self)
        if not (power.is_integer() and abs(power) <= _MULTIPLIED_OUT):
            return node("pow", self, exponent)
        if power < 2:
            return (1 / self) ** -power if power < 0 else self * 1 if power else lift(1)
        half = self ** (power // 2)
        return half * half * self ** (power % 2)

    __bool__ = _refusal(
        "`if`, `and`, `or`, `not`, min(), max() and a < x < b need a value that is known only when "
        "the loss runs: use lang.where, lang.minimum, lang.maximum, or & | ~ between comparisons "
        "in brackets"
    )
    __float__ = __int__ = __index__ = __complex__ = __round__ = _refusal(
        "a traced value is no Python number, which `math` and the like need: use lang.exp, "
        "lang.log and the other functions of fastloss.lang"
    )
    __iter__ = __getitem__ = __len__ = sum = max = mean = _refusal(
        "a traced value stands for one element, and is no array: use lang.sum or lang.max, in a "
        "lang.rowwise loss"
    )
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __xor__ = __matmul__ = _refusal(
        "a formula has the operators + - * / **, comparisons, and & | ~"
    )
    __array__ = _refusal("NumPy cannot compute with a traced value: use fastloss.lang")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """An operator with a NumPy scalar on its left arrives here too."""
        if ufunc not in _NUMPY_OPERATORS or not isinstance(inputs[0], np.generic | np.ndarray):
            _refuse_numpy(ufunc.__name__)
        return getattr(self, f"__{_NUMPY_OPERATORS[ufunc]}__")(inputs[0])

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        _refuse_numpy(function.__name__)

    def __repr__(self) -> str:
        return f"<traced {self.op} {self.data}".rstrip() + ">"


type Value = Expr | float


def node(op: str, *values: Any, data: str = "") -> Expr:
    args = tuple(map(lift, values))
    if op == "where" and args[0].op == "truth":
        return args[1] if args[0].data == "True" else args[2]
    if op in ("and", "not") and all(arg.op == "truth" for arg in args):
        return lift(all(arg.data == str(op == "and") for arg in args))
    if op == "mul":
        for factor, other in args, args[::-1]:
            if (factor.op, factor.data) == ("constant", "1.0") and not OPS[other.op].logical:
                return other
    key = op, data, *map(id, args)
    return _nodes[key] if key in _nodes else _nodes.setdefault(key, Expr(op, args, data))


def lift(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value[()]
    if isinstance(value, bool | np.bool):
        return node("truth", data=str(bool(value)))
    if isinstance(value, numbers.Real):
        return node("constant", data=repr(float(value)))
    if hasattr(type(value), "log_prob"):
        operator.pos(value)  # A distribution says what to write instead.
    raise TraceError(
        f"a formula computes with numbers, not {type(value).__name__}"
        + ": make an array one of its operands" * hasattr(value, "__len__")
    )


def condition(value: Value, use: str) -> Expr:
    if not OPS[(found := lift(value)).op].logical:
        raise TraceError(f"{use} needs a comparison, such as (x > 0), with its brackets")
    return found


def postorder(*roots: Expr, leaves: Container[Expr] = ()) -> Iterator[Expr]:
    """Each node once, after its arguments. It neither gives nor enters the `leaves`."""
    seen, stack = set(), [(root, False) for root in reversed(roots)]
    while stack:
        current, ready = stack.pop()
        if ready:
            yield current
        elif current not in seen and current not in leaves:
            seen.add(current)
            stack += [(current, True), *((arg, False) for arg in reversed(current.args))]


def rewrite(root: Expr, rules: Mapping[str, Callable[[Expr], Value]]) -> Expr:
    """Rebuild from the leaves up, passing each node through the rule for its operation."""
    new: dict[Expr, Expr] = {}
    for old in postorder(root):
        found = node(old.op, *(new[arg] for arg in old.args), data=old.data)
        new[old] = lift(rules[old.op](found)) if old.op in rules else found
    return new[root]


@dataclass(frozen=True)
class Graph:
    """An expression as plain data, which serves as its cache key and its pickle."""

    steps: tuple[tuple[str, str, tuple[int, ...]], ...]  # Operation, data, and earlier steps.

    @classmethod
    def of(cls, root: Expr) -> Graph:
        order = {step: number for number, step in enumerate(postorder(root))}
        return cls(tuple((s.op, s.data, tuple(order[arg] for arg in s.args)) for s in order))

    @property
    def root(self) -> Expr:
        built: list[Expr] = []
        for op, data, args in self.steps:
            built.append(node(op, *(built[number] for number in args), data=data))
        return built[-1]

    def data_of(self, *ops: str) -> list[str]:
        return [data for op, data, _ in self.steps if op in ops]
