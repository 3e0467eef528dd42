"""The array or tensor that users give as `out`."""

import sys
from typing import Any

import numpy as np

from . import tensors
from .arrays import BFLOAT16, Array, is_float


def as_output(value: Any) -> Array:
    """An array for the results. Once it is written, `deliver` must follow."""
    if isinstance(value, np.ndarray):
        if hasattr(type(value), "filled") and np.ma.is_masked(value):
            raise TypeError("out has masked entries, which would hide results")
        array = np.asarray(value)
    elif tensors.is_tensor(value):
        array = tensors.view("out", value)
    else:
        raise TypeError(f"out must be a NumPy array or a torch tensor, not {type(value).__name__}")
    if not is_float(array.dtype) or value.itemsize != array.itemsize:
        raise TypeError(f"out must hold floats of 16, 32 or 64 bits, not {value.dtype}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    if array.size and any(
        n > 1 and s == 0 for n, s in zip(array.shape, array.strides, strict=True)
    ):
        raise ValueError("out is a broadcast view, whose elements share memory")
    if not isinstance(value, np.ndarray):
        # Autograd must learn of the write, or it would use the new values as those that it saved.
        sys.modules["torch"].autograd.graph.increment_version(value)
    return array


def deliver(out: Any, array: Array) -> None:
    """A tensor whose negative bit is set has no view, so its array was a copy."""
    if not isinstance(out, np.ndarray) and out.is_neg():
        torch = sys.modules["torch"]
        out.detach().copy_(torch.from_numpy(array.view(f"i{array.itemsize}")).view(out.dtype))


def assign(out: Array, values: Any) -> None:
    if out.dtype == BFLOAT16:
        torch = sys.modules["torch"]
        out = out["bfloat16"]
        values = torch.tensor(values).bfloat16().view(torch.uint16).numpy()
    with np.errstate(all="ignore"):
        out[...] = values


def check_shape(out: Array | None, shape: tuple[int, ...], what: str) -> None:
    if out is not None and out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the {what} has shape {shape}")
