"""How the elements of an array are stored, and their conversion to and from floats."""

from dataclasses import dataclass

from . import target
from .control import Variable
from .lanes import (
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Kind,
    Lanes,
    constant,
    is_nan,
    maximum,
    minimum,
    where,
)


@dataclass(frozen=True)
class Storage:
    family: str  # "float", "bfloat", "int", "uint" or "bool"
    size: int
    swapped: bool = False
    # Read what float64 rounds off a 64-bit integer, instead of the integer.
    residue: bool = False

    @property
    def kind(self) -> Kind:
        """The type to load and store it as."""
        if self.family == "float" and self.size > 2 and not self.swapped:
            return F32 if self.size == 4 else F64
        return {1: I8, 2: I16, 4: I32, 8: I64}[self.size]

    def decode(self, stored: Lanes, real: Kind) -> Lanes:
        if self.swapped:
            stored = stored.intrinsic("bswap")
        if self.family == "bool":
            return (~stored.equals(0)).to(real)
        if self.family in ("int", "uint"):
            signed = self.family == "int"
            value = stored.to(real, signed)
            if self.residue:
                high, low = (stored & -(2**32)).to(real, signed), (stored & 2**32 - 1).to(real)
                return (high - value) + low
            return value
        if self.family == "bfloat":
            return (stored.to(I32, signed=False) << 16).view(F32).to(real)
        if self.size == 2:
            return _from_float16(stored).to(real)
        return stored.view(F32 if self.size == 4 else F64).to(real)

    def encode(self, value: Lanes) -> Lanes:
        if self.family == "bool":
            return (value > 0).to(I8)
        if self.size == 2:
            narrow = _to_bfloat16 if self.family == "bfloat" else _to_float16
            stored = narrow(value.to(F32)).to(I16)
        else:
            stored = value.to(F32 if self.size == 4 else F64).view(self.kind)
        return stored.intrinsic("bswap") if self.swapped else stored


class Largest:
    """A running maximum in each lane. Half floats are compared as integers, without widening."""

    def __init__(self, storage: Storage, floor: Lanes) -> None:
        self._storage, self._floor = storage, floor
        if storage.size > 2:
            self._largest = Variable.of(floor)
        else:
            self._largest = Variable.of(constant(-1, I16, floor.width))
            self._least = Variable.of(constant(-1, I16, floor.width))

    def include(self, a: Lanes, b: Lanes) -> None:
        if self._storage.size > 2:
            pair = maximum(a, b).to(self._floor.kind)
        else:
            pair = maximum(a, b)
            self._least.set(minimum(minimum(a, b), self._least.get()))
        self._largest.set(maximum(pair, self._largest.get()))

    def get(self) -> Lanes:
        largest = self._largest.get()
        if self._storage.size > 2:
            return largest
        # Negative floats are in the opposite order to their bits.
        bits = where(largest < 0, self._least.get(), largest)
        return maximum(self._storage.decode(bits, self._floor.kind), self._floor)


def _from_float16(stored: Lanes) -> Lanes:
    if target.widens_float16():
        return stored.view(F16).to(F32)
    bits = stored.to(I32)
    body = (bits & 0x7FFF) << 13
    finite = (body.view(F32) * 2.0**112).bits()
    magnitude = where(body >= 0x7C00 << 13, body | 0x7F800000, finite)
    return (magnitude | bits & -(2**31)).view(F32)


def _round_off(bits: Lanes, places: int) -> Lanes:
    """Drop the low bits, rounding to nearest and ties to even."""
    return (bits + (2 ** (places - 1) - 1) + (bits >> places & 1)) >> places


def _to_bfloat16(value: Lanes) -> Lanes:
    return where(is_nan(value), 0x7FC0, _round_off(value.bits(), 16))


def _to_float16(value: Lanes) -> Lanes:
    size = abs(value)
    normal = _round_off(size.bits() - (112 << 23), 13)
    # Beside 0.5, float32 has the spacing of float16's subnormals.
    subnormal = (size + 0.5).bits() & 0xFFFF
    bits = where(size < 2.0**-14, subnormal, where(size < 65520, normal, 0x7C00))
    return where(is_nan(value), 0x7E00, bits | value.bits() >> 16 & 0x8000)
