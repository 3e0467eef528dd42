"""`Lanes`: a scalar or vector whose operators emit LLVM instructions instead of computing.

No instruction carries a fast-math flag, so NaN checks survive and the order of additions is fixed.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from . import target

type Kind = Any  # An LLVM scalar type.
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
BOOL, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
POINTER = ir.PointerType()


class _Trace:
    """The function being emitted. Numba's compiler lock keeps this to one thread."""

    builder: Any = None
    clock = itertools.count()
    rebind: tuple[int, Callable[[Lanes], Lanes]] | None = None


def builder() -> Any:
    return _Trace.builder


@contextmanager
def tracing(into: Any) -> Iterator[None]:
    outer, _Trace.builder = _Trace.builder, into
    try:
        yield
    finally:
        _Trace.builder = outer


def now() -> int:
    return next(_Trace.clock)


@contextmanager
def rebinding(before: int, convert: Callable[[Lanes], Lanes]) -> Iterator[None]:
    """Pass each vector made earlier than `before` through `convert` whenever it is used."""
    _Trace.rebind = before, convert
    try:
        yield
    finally:
        _Trace.rebind = None


def integer(bits: int) -> Kind:
    return ir.IntType(bits)


def is_float(kind: Kind) -> bool:
    return kind in (F16, F32, F64)


def size_of(kind: Kind) -> int:
    return {F16: 2, F32: 4, F64: 8}[kind] if is_float(kind) else kind.width // 8


def limits(kind: Kind) -> np.finfo[Any]:
    return np.finfo(f"f{size_of(kind)}")


def shaped(kind: Kind, width: int) -> Any:
    return kind if width == 1 else ir.VectorType(kind, width)


def suffix(llvm_type: Any) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{suffix(llvm_type.element)}"
    return "p0" if llvm_type.is_pointer else llvm_type.intrinsic_name


def call(name: str, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return builder().call(function, args, **options)


class _Splat(ir.Value):
    """A vector of one constant. llvmlite would spell out every lane, which slows compilation."""

    def __init__(self, scalar: Any, width: int) -> None:
        self.type, self._text = ir.VectorType(scalar.type, width), f"splat ({scalar})"

    def get_reference(self) -> str:
        return self._text


def constant(number: float, kind: Kind, width: int = 1) -> Lanes:
    if not is_float(kind) and number != int(number):
        raise TypeError(f"{number} would be cut to an integer: make it a float with like()")
    scalar = kind(float(number) if is_float(kind) else int(number))
    return Lanes(scalar if width == 1 else _Splat(scalar, width))


def iota(kind: Kind, width: int) -> Lanes:
    return Lanes(shaped(kind, width)(list(range(width))))


def align(*values: Number) -> list[Lanes]:
    """Give numbers and scalars the type of the vector, or else the first scalar, beside them."""
    model = max((v for v in values if isinstance(v, Lanes)), key=lambda v: v.width)
    return [model.like(value) for value in values]


def _arithmetic(floats: str, integers: str, swap: bool = False) -> Callable[[Lanes, Number], Lanes]:
    def operator(self: Lanes, other: Number) -> Lanes:
        left, right = align(other, self) if swap else align(self, other)
        emit = getattr(builder(), floats if is_float(left.kind) else integers)
        return Lanes(emit(left.ir, right.ir))

    return operator


def _comparison(symbol: str) -> Callable[[Lanes, Number], Lanes]:
    def operator(self: Lanes, other: Number) -> Lanes:
        left, right = align(self, other)
        emit = builder().fcmp_ordered if is_float(left.kind) else builder().icmp_signed
        return Lanes(emit(symbol, left.ir, right.ir))

    return operator


class Lanes:
    """Floats, signed integers or a mask. Every comparison with NaN is false."""

    def __init__(self, value: Any) -> None:
        self._value, self._born = value, now()
        vector = isinstance(value.type, ir.VectorType)
        self.kind: Kind = value.type.element if vector else value.type
        self.width: int = value.type.count if vector else 1

    @property
    def ir(self) -> Any:
        rebind = _Trace.rebind
        if rebind is None or self.width == 1 or self._born > rebind[0]:
            return self._value
        return rebind[1](Lanes(self._value)).ir

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", swap=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", swap=True)
    __floordiv__ = _arithmetic("", "udiv")
    __mod__ = _arithmetic("", "urem")
    __and__ = __rand__ = _arithmetic("", "and_")
    __or__ = __ror__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rlshift__ = _arithmetic("", "shl", swap=True)
    __rshift__ = _arithmetic("", "ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until the kernel runs: use where() or when()")

    def __eq__(self, other: object) -> bool:
        raise TypeError("== and != would compare identities: use equals()")

    def __neg__(self) -> Lanes:
        return Lanes(builder().fneg(self.ir)) if is_float(self.kind) else 0 - self

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.kind == BOOL else -1)

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Lanes) -> Lanes:
        values = [lanes.ir for lanes in (self, *others)]
        return Lanes(call(f"llvm.{name}.{suffix(values[0].type)}", values[0].type, *values))

    def like(self, value: Number) -> Lanes:
        """`value` with this one's type and width."""
        if not isinstance(value, Lanes):
            return constant(value, self.kind, self.width)
        if value.width == 1:
            return value.to(self.kind).spread(self.width)
        assert (value.kind, value.width) == (self.kind, self.width), "vectors of different types"
        return value

    def to(self, kind: Kind, signed: bool = True) -> Lanes:
        if kind == self.kind:
            return self
        signed = signed and self.kind != BOOL
        if is_float(self.kind) and is_float(kind):
            name = "fpext" if size_of(kind) > size_of(self.kind) else "fptrunc"
        elif is_float(kind):
            name = "sitofp" if signed else "uitofp"
        elif is_float(self.kind):
            name = "fptosi"
        else:
            name = "trunc" if kind.width < self.kind.width else "sext" if signed else "zext"
        return Lanes(getattr(builder(), name)(self.ir, shaped(kind, self.width)))

    def view(self, kind: Kind) -> Lanes:
        return Lanes(builder().bitcast(self.ir, shaped(kind, self.width)))

    def bits(self) -> Lanes:
        return self.view(ir.IntType(8 * size_of(self.kind)))

    def spread(self, width: int) -> Lanes:
        if width == self.width:
            return self
        one = builder().insert_element(ir.VectorType(self.kind, 2)(ir.Undefined), self.ir, I32(0))
        return Lanes(one).shuffle([0] * width)

    def lane(self, index: Lanes) -> Lanes:
        return Lanes(builder().extract_element(self.ir, index.ir))

    def shuffle(self, order: Sequence[int], other: Lanes | None = None) -> Lanes:
        """Pick lanes by number; those of `other` follow this one's."""
        mask = ir.VectorType(I32, len(order))(list(order))
        return Lanes(builder().shuffle_vector(self.ir, (self if other is None else other).ir, mask))

    def fold(self, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """Combine all lanes into a scalar, pairwise."""
        half = self.width // 2
        if half == 1:
            return combine(*(self.lane(constant(index, I32)) for index in (0, 1)))
        low, high = self.shuffle(range(half)), self.shuffle(range(half, self.width))
        return combine(low, high).fold(combine)

    def packed(self) -> Lanes:
        """A mask as one integer, with a bit a lane."""
        return Lanes(builder().bitcast(self.ir, ir.IntType(self.width))).to(I64, signed=False)

    def unpacked(self, width: int) -> Lanes:
        return Lanes(builder().bitcast(self.to(ir.IntType(width)).ir, shaped(BOOL, width)))

    def any(self) -> Lanes:
        return ~self.packed().equals(0)

    def all(self) -> Lanes:
        return ~(~self).any()


type Number = Lanes | float


def where(mask: Lanes, chosen: Number, otherwise: Number) -> Lanes:
    """Select by lane. Two plain numbers give integers."""
    if not isinstance(chosen, Lanes) and not isinstance(otherwise, Lanes):
        chosen = constant(chosen, I64)
    values = align(chosen, otherwise)
    width = max(mask.width, values[0].width)
    return Lanes(builder().select(mask.ir, *(value.spread(width).ir for value in values)))


def minimum(a: Number, b: Number) -> Lanes:
    """The smaller one, and `b` if either is NaN: one instruction on x86."""
    x, y = align(a, b)
    return where(x < y, x, y)


def maximum(a: Number, b: Number) -> Lanes:
    """The larger one, and `b` if either is NaN."""
    x, y = align(a, b)
    return where(x > y, x, y)


def unordered(a: Lanes, b: Lanes) -> Lanes:
    """Where either is NaN."""
    return Lanes(builder().fcmp_unordered("uno", a.ir, b.ir))


def is_nan(x: Lanes) -> Lanes:
    return unordered(x, x)


def fma(a: Number, b: Number, c: Number) -> Lanes:
    """a·b + c, rounded once where the CPU can and twice elsewhere."""
    x, y, z = align(a, b, c)
    return x.intrinsic("fma", y, z) if target.has_fma() else x * y + z
