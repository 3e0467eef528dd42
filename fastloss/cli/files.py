"""Open the arrays that users name. Nothing is unpickled."""

import errno
import math
import mmap
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array, storage_of
from .._runtime.call import Shape
from .refusal import RefusalError, needing

_WITH_KEY = re.compile(r"(.*?\.(?:npz|safetensors)):(.*)", re.IGNORECASE | re.DOTALL)


class _Stored(NamedTuple):
    """Where an array lies in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    fortran: bool = False

    def map(self, shape: Shape, corner: Sequence[int], size: Shape) -> Array:
        """Only the bytes of one block, so that a limit on address space does not stop a file."""
        if 0 in size:
            return np.empty(size, self.dtype)
        inner = [shape[:a] if self.fortran else shape[a + 1 :] for a in range(len(shape))]
        strides = [math.prod(lengths) * self.dtype.itemsize for lengths in inner]
        start = self.offset + sum(i * stride for i, stride in zip(corner, strides, strict=True))
        last = sum((n - 1) * stride for n, stride in zip(size, strides, strict=True))
        mapped: Any = np.memmap(self.path, np.uint8, "r", start, last + self.dtype.itemsize)
        # Mapping small pages takes longer than scoring them. Not every system takes this hint.
        with suppress(AttributeError, OSError):
            mapped.base.madvise(mmap.MADV_HUGEPAGE)
        return np.ndarray(size, self.dtype, mapped, strides=strides)


@dataclass
class Source:
    name: str  # As it appears in messages.
    _array: Array | _Stored

    @property
    def shape(self) -> Shape:
        return self._array.shape

    def read(self, shape: Shape, corner: Sequence[int], size: Shape) -> Array:
        """A block of the array, in a `shape` that may differ from its own by axes of length 1."""
        if not isinstance(self._array, _Stored):
            part = tuple(slice(i, i + n) for i, n in zip(corner, size, strict=True))
            return self._array.reshape(shape)[part]
        try:
            return self._array.map(shape, corner, size)
        except OSError as error:
            raise _unreadable(self.name, error) from None


def _unreadable(name: str, error: Exception, suffix: str = "") -> RefusalError:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return RefusalError(
            f"{name} needs more memory than this process may use: raise its limit, or store the "
            "array as .npy in C order, which is read a block at a time"
        )
    if isinstance(error, OSError):
        return RefusalError(f"cannot read {name}: {error.strerror or error}")
    return RefusalError(f"{name} is truncated, or no {suffix} file of numbers: {error}")


def open_source(text: str) -> Source:
    match = None if os.path.exists(text) else _WITH_KEY.fullmatch(text)
    path, key = (Path(match[1]), match[2]) if match else (Path(text), None)
    name, suffix = repr(text), path.suffix.lower()
    try:
        path.open("rb").close()
    except OSError as error:
        raise RefusalError(f"cannot open {str(path)!r}: {error.strerror}") from None
    if suffix not in _READERS:
        raise RefusalError(f"{name} is of an unsupported kind: give .npy, .npz or .safetensors")
    try:
        array = _READERS[suffix](path, key)
    except RefusalError, ImportError:
        raise
    except Exception as error:  # Each library has its own set of errors for a damaged file.
        raise _unreadable(name, error, suffix) from None
    if not storage_of(array.dtype):
        cure = "; NumPy's formats lose the type bfloat16, so use .safetensors" * (
            array.dtype == "V2"
        )
        raise RefusalError(
            f"{name} holds {array.dtype}, not floats or integers of up to 64 bits{cure}"
        )
    return Source(name, array)


def _choose(path: Path, key: str | None, keys: Sequence[str]) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return keys[0] if key is None else key
    listed = ", ".join(map(repr, keys[:12])) + ", …" * (len(keys) > 12)
    lack = f"holds {len(keys)} arrays" if key is None else f"has no array {key!r}"
    raise RefusalError(f"{str(path)!r} {lack}" + f": pick one of {listed} as FILE:KEY" * bool(keys))


def _npy(path: Path, _: str | None) -> _Stored:
    formats = np.lib.format
    with path.open("rb") as file:
        old = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        (shape, fortran, dtype), offset = read(file), file.tell()
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(f"its header gives {dtype} of shape {shape}")
    if (lacking := offset + math.prod(shape) * dtype.itemsize - path.stat().st_size) > 0:
        raise ValueError(f"it lacks {lacking:,} bytes")
    return _Stored(path, offset, dtype, shape, fortran)


def _npz(path: Path, key: str | None) -> Array:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return np.asarray(archive[_choose(path, key, archive.files)])


def _safetensors(path: Path, key: str | None) -> Array | _Stored:
    """The library checks the file and describes its tensors. Its slices would copy, so map them."""
    with needing("safetensors", "reading .safetensors"):
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
        from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        keys = file.offset_keys()
        key = _choose(path, key, keys)
        tensors = [file.get_slice(name) for name in keys[keys.index(key) :]]
        shape, stored = tuple(tensors[0].get_shape()), tensors[0].get_dtype()
        if stored.startswith(("F4", "F6", "F8")):
            raise RefusalError(f"{key!r} holds {stored}, but floats need 16 bits or more")
        if math.prod(shape) <= 1:
            return file.get_tensor(key)
        dtype = tensors[0][(slice(0, 1),) * len(shape)].dtype
        # The format allows no gaps between tensors, and nothing after the last.
        offset = path.stat().st_size - sum(map(_stored_bytes, tensors))
    return _Stored(path, offset, dtype.newbyteorder("<"), shape)


def _stored_bytes(tensor: Any) -> int:
    bits = re.search(r"\d+", tensor.get_dtype())  # Only BOOL does not name its size.
    return math.prod(tensor.get_shape()) * (int(bits[0]) if bits else 8) // 8


_READERS: dict[str, Callable[[Path, str | None], Array | _Stored]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": _safetensors,
}
