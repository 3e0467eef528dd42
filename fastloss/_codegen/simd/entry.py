"""Turn a tracing function into something that Numba code can call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from .control import Variable, loop, when
from .lanes import BOOL, I32, I64, POINTER, Kind, Lanes, call, constant, tracing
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


def _define(module: Any, trace: Callable[..., Lanes], kinds: Sequence[Kind]) -> Any:
    function = ir.Function(module, ir.FunctionType(I64, kinds), "fastloss_body")
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    with tracing(builder):
        builder.ret(trace(*map(Lanes, function.args)).ir)
    return function


def address_of(trace: Callable[..., Lanes], kinds: Sequence[Kind]) -> Any:
    """An intrinsic that returns the address of a plain C function.

    Numba's own has a wrapper, whose copy of the arguments stalls for longer than a short row takes.
    """

    @intrinsic
    def traced(_: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.ptrtoint(_define(builder.module, trace, kinds), I64)

        return types.int64(), emit

    return traced


def _array_field(array: Lanes, word: int) -> Address:
    """NumPy's ABI puts the data, rank, shape and strides right after the object's header."""
    return Address.at(array) + (object.__basicsize__ + word * 8)


def matrix_size(given: Lanes, array_type: Lanes) -> Lanes:
    """The elements of an object, if it is an array of exactly this type with several axes, or 0."""
    size = Variable.of(constant(0, I64))
    with when((Address.at(given) + (object.__basicsize__ - 8)).load(I64).equals(array_type)):
        rank = _array_field(given, 1).load(I32).to(I64)
        size.set((rank > 1).to(I64))
        with loop(0, rank) as axis:
            lengths = Address.at(_array_field(given, 2).load(I64))
            size.set(size.get() * (lengths + axis * 8).load(I64))
    return size.get()


class Arrays:
    """The tuple of a kernel's arguments. Its items can be read without the GIL."""

    def __init__(self, address: Lanes) -> None:
        self._items = Address.at(address) + tuple.__basicsize__

    def _field(self, number: Lanes | int, word: int) -> Address:
        return _array_field((self._items + number * 8).load_fixed(I64), word)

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


def ask_python(function: Lanes, number: Lanes) -> Lanes:
    """Whether the object at this address returns True for a number, or an exception is set."""
    state, answer = call("PyGILState_Ensure", I32), Variable.of(constant(1, BOOL))
    with when(Lanes(call("PyErr_Occurred", I64)).equals(0)):
        given = call("PyLong_FromLongLong", I64, number.ir)
        result = call("PyObject_CallOneArg", I64, function.ir, given)
        with when(~Lanes(result).equals(0)):
            answer.set(Lanes(call("PyObject_IsTrue", I32, result)) > 0)
        for owned in given, result:
            call("Py_DecRef", ir.VoidType(), owned)
    call("PyGILState_Release", ir.VoidType(), state)
    return answer.get()


def over_arrays(trace: Callable[[Arrays], Lanes]) -> Any:
    """An intrinsic that takes a tuple of arrays and an address, and returns an integer.

    If the address is not 0, the function in its first word is handed the traced one to run.
    """

    @intrinsic
    def traced(_: Any, arrays: Any, runner: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            body = _define(builder.module, lambda address: trace(Arrays(address)), [I64])
            with tracing(builder):
                given, address = Address(args[0]).number(), Lanes(args[1])
                with when(~address.equals(0)):
                    run = Address.at(Address.at(address).load(I64))
                    status = run.call(address, Address(body).number(), given)
                    context.call_conv.return_value(builder, status.ir)
                return builder.call(body, [given.ir])

        return types.int64(arrays, runner), emit

    return traced
