"""Turn a tracing function into something that Numba code can call."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from .control import when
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


def over_arrays(trace: Callable[[list[Address], Lanes], Lanes], count: int) -> Any:
    """An intrinsic that takes `count` arrays and an integer, and returns an integer.

    It releases the GIL only if the integer is positive: beside a busy Python thread, taking the GIL
    back costs far more than a small call.
    """

    @intrinsic
    def traced(_: Any, arrays: Any, number: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            shape = ir.FunctionType(I64, [POINTER] * count + [I64])
            body = ir.Function(builder.module, shape, "fastloss_body")
            body.linkage = "internal"
            body.attributes.add("noinline")
            inner = ir.IRBuilder(body.append_basic_block())
            with tracing(inner):
                inner.ret(trace([Address(a) for a in body.args[:-1]], Lanes(body.args[-1])).ir)

            python = context.get_python_api(builder)
            with tracing(builder):
                items = [python.tuple_getitem(args[0], index) for index in range(count)]
                # NumPy's ABI puts the data pointer right after the object header.
                fields = [Address.at(Address(i).number() + object.__basicsize__) for i in items]
                arguments = [*(field.load(POINTER).ir for field in fields), args[1]]
                with when(Lanes(args[1]) > 0):
                    thread = python.save_thread()
                    status = builder.call(body, arguments)
                    python.restore_thread(thread)
                    context.call_conv.return_value(builder, status)
                return builder.call(body, arguments)

        return types.int64(arrays, number), emit

    return traced
