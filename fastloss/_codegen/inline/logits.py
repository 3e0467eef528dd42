"""The marker of logits as a type of Numba's."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, errors, imputils
from numba.extending import (
    NativeValue,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)


class LogitsType(types.Type):
    def __init__(self, values: Any, tempered: bool) -> None:
        self.values, self.tempered = values, tempered
        super().__init__(f"Logits({values}{', temperature' * tempered})")


@register_model(LogitsType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: LogitsType) -> None:
        super().__init__(manager, kind, [("values", kind.values), ("temperature", types.float64)])


for _field in "values", "temperature":
    make_attribute_wrapper(LogitsType, _field, _field)


def _packed(context: Any, builder: Any, kind: LogitsType, values: Any, temperature: Any) -> Any:
    found = cgutils.create_struct_proxy(kind)(context, builder)
    found.values, found.temperature = values, temperature
    return found._getvalue()


@unbox(LogitsType)
def _unbox(kind: LogitsType, given: Any, c: Any) -> Any:
    fields = []
    for name, own in ("values", kind.values), ("temperature", types.float64):
        field = c.pyapi.object_getattr_string(given, name)
        fields.append(c.unbox(own, field))
        c.pyapi.decref(field)
    value = _packed(c.context, c.builder, kind, *(field.value for field in fields))
    return NativeValue(value, c.builder.or_(*(field.is_error for field in fields)))


@imputils.lower_constant(LogitsType)
def _constant(context: Any, builder: Any, kind: LogitsType, given: Any) -> Any:
    values = context.get_constant_generic(builder, kind.values, given.values)
    return _packed(
        context, builder, kind, values, context.get_constant(types.float64, given.temperature)
    )


def _typer(_: Any) -> Callable[..., LogitsType]:
    def typer(values: Any, temperature: Any = None) -> LogitsType:
        if not isinstance(values, types.Array):
            raise errors.TypingError(f"inside @njit, Logits takes an array, not {values}")
        if not (temperature is None or isinstance(temperature, types.Float | types.Integer)):
            raise errors.TypingError(f"temperature must be a number, not {temperature}")
        return LogitsType(values, temperature is not None)

    return typer


def _construct(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, temperature = signature.return_type, context.get_constant(types.float64, 1)
    if kind.tempered:
        temperature = context.cast(builder, args[1], signature.args[1], types.float64)
    value = _packed(context, builder, kind, args[0], temperature)
    return imputils.impl_ret_borrowed(context, builder, kind, value)


def register_logits(marker: type) -> None:
    """Its instances have `values` and `temperature`, and it is called with those."""

    def type_of(given: Any, c: Any) -> LogitsType | None:
        values = typeof_impl(given.values, c)
        return (
            LogitsType(values, given.temperature != 1) if isinstance(values, types.Array) else None
        )

    typeof_impl.register(marker)(type_of)
    type_callable(marker)(_typer)
    lower_builtin(marker, types.Array, types.VarArg(types.Any))(_construct)
