"""Turn a tracing function into something that Numba code can call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from .control import Variable, when
from .lanes import I32, I64, POINTER, Lanes, call, tracing
from .memory import Address


class ArraysType(types.Type):
    """A tuple of NumPy arrays of any dtype and layout, of which a kernel takes only the addresses.

    Numba's own array type would compile anew for each layout, and refuses float16.
    """


ARRAYS = ArraysType("fastloss_arrays")
register_model(ArraysType)(models.OpaqueModel)
unbox(ArraysType)(lambda _, value, __: NativeValue(value))


def clear_float_flags() -> None:
    """Discarded lanes raise floating-point flags too, and NumPy would turn those into warnings."""
    flags = call("fetestexcept", I32, I32(0x1F))
    with when(Lanes(flags) > 0):
        call("feclearexcept", I32, flags)


def arithmetic(trace: Callable[..., Lanes]) -> Any:
    """An intrinsic that takes a tuple of scalars and returns the type of the first."""

    @intrinsic
    def traced(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [Lanes(builder.extract_value(args[0], i)) for i in range(len(arguments))]
            with tracing(builder):
                return trace(*values).ir

        return arguments[0](arguments), emit

    return traced


class Arrays:
    """The tuple of a kernel's arguments. Its items can be read without the GIL."""

    def __init__(self, address: Lanes) -> None:
        self._items = Address.at(address) + tuple.__basicsize__

    def _field(self, number: Lanes | int, word: int) -> Address:
        """NumPy's ABI puts the data, rank, shape and strides right after the object's header."""
        array = Address.at((self._items + number * 8).load_fixed(I64))
        return array + (object.__basicsize__ + word * 8)

    def data(self, number: int) -> Address:
        return Address(self._field(number, 0).load_fixed(POINTER).ir)

    def shape(self, number: Lanes) -> tuple[Lanes, Address]:
        """The number of axes, and their lengths."""
        rank, lengths = self._field(number, 1).load(I32), self._field(number, 2).load(POINTER)
        return rank.to(I64), Address(lengths.ir)

    def length(self, number: int, axis: int) -> Lanes:
        return (Address(self._field(number, 2).load_fixed(POINTER).ir) + axis * 8).load_fixed(I64)

    def stride(self, number: int, axis: int) -> Lanes:
        return (Address(self._field(number, 3).load_fixed(POINTER).ir) + axis * 8).load_fixed(I64)


@contextmanager
def without_gil(condition: Lanes) -> Iterator[None]:
    thread = Variable(I64)
    with when(condition):
        thread.set(Lanes(call("PyEval_SaveThread", I64)))
    yield
    with when(condition):
        call("PyEval_RestoreThread", ir.VoidType(), thread.get().ir)


def over_arrays(trace: Callable[[Arrays], Lanes]) -> Any:
    """An intrinsic that takes a tuple of arrays and an address, and returns an integer.

    If the address is not 0, the function in its first word is handed the traced one to run.
    """

    @intrinsic
    def traced(_: Any, arrays: Any, runner: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            body = ir.Function(builder.module, ir.FunctionType(I64, [I64]), "fastloss_body")
            body.linkage = "internal"
            body.attributes.add("noinline")
            inner = ir.IRBuilder(body.append_basic_block())
            with tracing(inner):
                inner.ret(trace(Arrays(Lanes(body.args[0]))).ir)

            with tracing(builder):
                given, address = Address(args[0]).number(), Lanes(args[1])
                with when(~address.equals(0)):
                    run = Address.at(Address.at(address).load(I64))
                    status = run.call(address, Address(body).number(), given)
                    context.call_conv.return_value(builder, status.ir)
                return builder.call(body, [given.ir])

        return types.int64(arrays, runner), emit

    return traced
