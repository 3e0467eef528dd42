"""Teach Numba to call an object. Its code is traced, and Python answers where that gives NaN.

Each is a function of its own, so that a caller's `fastmath` does not reach its instructions.
"""

import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils, errors
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload, register_jitable, typeof_impl
from numba.np.numpy_support import as_dtype

from ..float_mode import in_standard_mode
from ..simd.entry import arithmetic
from ..simd.lanes import F32, F64, I64, Lanes, call, tracing
from ..simd.memory import Address
from .logits import LogitsType
from .row import Vector

_SURPLUS = "__surplus"
_REAL = types.Float, types.Integer


class Typed(NamedTuple):
    """What is known of an argument as the caller is compiled."""

    dtype: np.dtype[Any]
    is_vector: bool
    logits: bool = False
    tempered: bool = False


class Traced(NamedTuple):
    """An argument in the code: a number, or a vector with any temperature, in float64."""

    number: Lanes | None
    vector: Vector | None = None


class Program(NamedTuple):
    dtype: np.dtype[Any]
    trace: Callable[[Mapping[str, Traced]], Lanes]  # It gives a float64.
    # Takes a tuple for each argument: a number or an array, and any temperature. It is pickled.
    answer: Callable[..., float]


def _typed(name: str, kind: Any) -> Typed:
    if isinstance(kind, _REAL):
        return Typed(as_dtype(types.unliteral(kind)), False)
    logits = isinstance(kind, LogitsType)
    array = kind.values if logits else kind
    if not (isinstance(array, types.Array) and array.ndim == 1):
        raise TypeError(f"{name} must be a 1-D array or a number, not {kind}")
    if array.dtype not in (types.float32, types.float64):
        raise TypeError(f"{name} must hold float32 or float64, not {array.dtype}")
    return Typed(as_dtype(array.dtype), True, logits, logits and kind.tempered)


def _traced(context: Any, builder: Any, kind: Any, value: Any) -> Traced:
    if isinstance(kind, _REAL):
        return Traced(Lanes(context.cast(builder, value, kind, types.float64)))
    temperature = None
    if isinstance(kind, LogitsType):
        parts = cgutils.create_struct_proxy(kind)(context, builder, value)
        kind, value, temperature = kind.values, parts.values, Lanes(parts.temperature)
    array = context.make_array(kind)(context, builder, value)
    length, stride = (Lanes(builder.extract_value(x, 0)) for x in (array.shape, array.strides))
    start, real = (
        Address.at(Address(array.data).number()),
        F32 if kind.dtype.bitwidth == 32 else F64,
    )
    return Traced(temperature, Vector(start, real, length, None if kind.is_contig else stride))


def _body(program: Program, names: Sequence[str]) -> Any:
    @intrinsic
    def body(_: Any, arguments: Any) -> Any:
        @in_standard_mode
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            named = zip(names, arguments, cgutils.unpack_tuple(builder, args[0]), strict=True)
            with tracing(builder):
                return program.trace({n: _traced(context, builder, *x) for n, *x in named}).ir

        return types.float64(arguments), emit

    return body


@intrinsic
def _holds_gil(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with tracing(builder):
            return (~Lanes(call("PyThreadState_GetUnchecked", I64)).equals(0)).ir

    return types.boolean(), emit


@cache
def _unpickled(answer: str) -> Callable[..., float]:
    return pickle.loads(bytes.fromhex(answer))


def _answered(answer: str, arguments: tuple[Any, ...], can_raise: bool) -> tuple[float, str]:
    """An exception in `prange` is lost, with the rest of its thread's iterations."""
    try:
        return float(_unpickled(answer)(*arguments)), ""
    except ValueError as error:
        message = getattr(error, "fact", str(error))  # Its cures are options of Python's.
    if can_raise:
        return np.nan, message
    try:
        warnings.warn(f"{message}; without the GIL, that gives NaN", RuntimeWarning, stacklevel=1)
    except RuntimeWarning as error:  # A filter has made an exception of it, which would be lost.
        warnings.showwarning(error, RuntimeWarning, __file__, 0)
    return np.nan, ""


@register_jitable(fastmath=False)
def _ask_python(answer: str, arguments: tuple[Any, ...]) -> float:
    can_raise = _holds_gil()
    with numba.objmode(value="float64", message="unicode_type"):
        value, message = _answered(answer, arguments, can_raise)
    if len(message):
        raise ValueError(message)
    return value


def _function(header: str, lines: str, **scope: Any) -> Any:
    """Numba binds arguments by a real signature, whose names come from a Python one."""
    scope["__name__"] = __name__
    exec(f"def function({header}):\n{lines}", scope)
    return scope["function"]


def _refreshed(function: Any) -> Any:
    """Its type. This may be the middle of a compilation, which has read the registries."""
    cpu_target.target_context.refresh()
    return cpu_target.typing_context.resolve_value_type(function)


def overloaded(
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
    compile_: Callable[[dict[str, Typed]], Program],
) -> Any:
    """The type of a function. `compile_` raises TypeError or ValueError for what it cannot take."""
    # Numba has no keyword-only arguments, so one more place catches a positional option.
    names = [*required, _SURPLUS, *optional]
    header = ", ".join([*required, *(f"{own}=None" for own in names[len(required) :])])

    def implement(*kinds: Any) -> Any:
        absent = types.NoneType | types.Omitted | None
        given = {n: x for n, x in zip(names, kinds, strict=True) if not isinstance(x, absent)}
        try:
            if _SURPLUS in given:
                raise TypeError(f"it takes ({', '.join(required)}), and options only by keyword")
            program = compile_(typed := {n: _typed(n, kind) for n, kind in given.items()})
        except (TypeError, ValueError) as error:
            raise errors.TypingError(f"{name} inside @njit: {error}") from None
        plain = (f"({n}.values, {n}.temperature)" if typed[n].logits else f"({n},)" for n in given)
        return _function(
            header,
            f"    __value = __body(({', '.join(given)},))\n"
            "    if __value == __value:\n"
            "        return __real(__value)\n"
            f"    return __real(__ask(__answer, ({', '.join(plain)},)))",
            __body=_body(program, list(given)),
            __real=program.dtype.type,
            __ask=_ask_python,
            __answer=pickle.dumps(program.answer).hex(),
        )

    typer = _function(header, f"    return __implement({', '.join(names)})", __implement=implement)
    typer.__name__ = typer.__qualname__ = name
    overload(typer, jit_options={"fastmath": False, "no_cpython_wrapper": True})(typer)
    return _refreshed(typer)


def register_type(kind: type, type_of: Callable[[Any], Any]) -> None:
    typeof_impl.register(kind)(lambda value, _: type_of(value))


def overload_of_numbers(function: Any, formula: Callable[..., Lanes]) -> None:
    """For a ufunc. The result is float32 only if all the numbers are."""
    body = arithmetic(in_standard_mode(formula))
    header = ", ".join("xy"[: function.nin])

    def implement(*kinds: Any) -> Any:
        if not all(isinstance(kind, _REAL) for kind in kinds):
            raise errors.TypingError(f"inside @njit, {function.__name__} takes only numbers")
        real = np.float32 if set(kinds) == {types.float32} else np.float64
        numbers = "".join(f"real({name}), " for name in "xy"[: function.nin])
        return _function(header, f"    return body(({numbers}))", body=body, real=real)

    typer = _function(header, f"    return implement({header})", implement=implement)
    overload(function, jit_options={"fastmath": False})(typer)
    _refreshed(function)
