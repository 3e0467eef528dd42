"""See what users pass as NumPy arrays, without a copy and without importing their libraries."""

import numbers
import sys
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .._simd.storage import Storage

Array: TypeAlias = np.ndarray[Any, Any]
# Holds a torch tensor's bfloat16, for which NumPy has no type of its own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
_FAMILIES = {"f": "float", "i": "int", "u": "uint", "b": "bool"}
_HOST_DEVICES = 1, 3, 11  # DLPack's numbers for main memory, plain or pinned.


@cache
def storage_of(dtype: np.dtype[Any]) -> Storage | None:
    if dtype == BFLOAT16 or dtype.name == "bfloat16":
        return Storage("bfloat", 2, not dtype.isnative)
    if (
        dtype.kind in _FAMILIES
        and dtype.itemsize <= 8
        and issubclass(dtype.type, np.number | np.bool)
    ):
        return Storage(_FAMILIES[dtype.kind], dtype.itemsize, not dtype.isnative)
    return None


def is_float(dtype: np.dtype[Any]) -> bool:
    storage = storage_of(dtype)
    return storage is not None and storage.family in ("float", "bfloat")


def fits_float32(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= (4 if is_float(dtype) else 2)


def result_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    sizes = [dtype.itemsize for dtype in dtypes if is_float(dtype)]
    return np.dtype(np.float32 if sizes and max(sizes) <= 4 else np.float64)


def as_float64(array: Array) -> Array:
    if array.dtype == np.float64:
        return array.copy()
    if array.dtype == BFLOAT16:
        array = np.asarray(array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):  # A signalling NaN sets the flag.
        return array.astype(np.float64)


def is_lazy(value: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return isinstance(value, getattr(dask, "Array", ()))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _from_tensor(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is on the device {tensor.device}: pass {name}.cpu()")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor: pass {name}.to_dense()")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    return tensor.numpy()


def _view(name: str, value: Any) -> Array:
    if _is_tensor(value):
        return _from_tensor(name, value)
    if hasattr(type(value), "todense"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if hasattr(type(value), "__dlpack_device__"):
        with suppress(BufferError):  # An array that is spread over devices names none.
            if value.__dlpack_device__()[0] not in _HOST_DEVICES:
                cure = "with .get() in CuPy or jax.device_get() in JAX"
                raise TypeError(f"{name} is on a GPU: copy it to main memory, {cure}")
    nested = isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray)
    if any(
        hasattr(type(x), "filled") and np.ma.is_masked(x) for x in (value if nested else [value])
    ):
        cure = f"pass {name}.filled(0), or {name}.filled(-np.inf) for logits"
        raise TypeError(f"{name} is a masked array with masked entries: {cure}")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _converted(name: str, array: Array, dtype: type) -> Array:
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype)
    except ArithmeticError:
        raise ValueError(f"{name} holds a number that is too large for float64") from None


def as_array(name: str, value: Any) -> Array:
    array = value if type(value) is np.ndarray else _view(name, value)
    dtype = array.dtype
    if storage_of(dtype):
        return array
    if dtype.kind == "c":
        raise TypeError(f"{name} is complex: pass {name}.real or abs({name})")
    if dtype.kind == "O" and all(isinstance(x, numbers.Real | np.bool) for x in array.flat):
        whole = all(
            isinstance(x, numbers.Integral | np.bool) and abs(int(x)) < 2**63 for x in array.flat
        )
        return _converted(name, array, np.int64 if whole else np.float64)
    if np.can_cast(dtype, np.float32) or dtype.kind == "f":  # 8-bit floats, or long doubles.
        return _converted(name, array, np.float32 if dtype.itemsize < 4 else np.float64)
    raise TypeError(
        f"{name} must hold real numbers, not {dtype}: convert it with np.asarray({name}, float), "
        "after filling in any missing values"
    )


def as_output(value: Any) -> Array:
    """A view through which results reach `out`."""
    if not (isinstance(value, np.ndarray) or _is_tensor(value)):
        raise TypeError(f"out must be a NumPy array or a torch tensor, not {type(value).__name__}")
    array = _view("out", value)
    if not is_float(array.dtype) or value.itemsize != array.itemsize:
        raise TypeError(f"out must hold floats of 16, 32 or 64 bits, not {value.dtype}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    if array.size and any(
        n > 1 and s == 0 for n, s in zip(array.shape, array.strides, strict=True)
    ):
        raise ValueError("out is a broadcast view, whose elements share memory")
    return array


def assign(out: Array, values: Any) -> None:
    if out.dtype == BFLOAT16:
        torch = sys.modules["torch"]
        out = out["bfloat16"]
        values = torch.tensor(values).bfloat16().view(torch.uint16).numpy()
    with np.errstate(over="ignore"):
        out[...] = values
