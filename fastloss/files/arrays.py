"""The formats that hold plain arrays. Only torch's weights-only loader unpickles anything."""

import math
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs import tensors
from .._inputs.arrays import Array
from .._inputs.errors import InputTypeError
from .refusal import RefusalError, needing
from .shard import Stored


def _choose(path: Path, key: str | None, keys: Sequence[str]) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return keys[0] if key is None else key
    listed = ", ".join(map(repr, keys[:12])) + ", …" * (len(keys) > 12)
    lack = f"holds {len(keys)} arrays" if key is None else f"has no array {key!r}"
    raise RefusalError(f"{str(path)!r} {lack}" + f": pick one of {listed} as FILE:KEY" * bool(keys))


def refuse_key(path: Path, key: str | None) -> None:
    if key is not None:
        raise RefusalError(f"{str(path)!r} holds one array, which has no key such as {key!r}")


def _npy(path: Path, key: str | None) -> Stored:
    refuse_key(path, key)
    formats = np.lib.format
    with path.open("rb") as file:
        old = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        (shape, fortran, dtype), offset = read(file), file.tell()
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(f"its header gives {dtype} of shape {shape}")
    (stored := Stored(path, offset, dtype, shape, fortran)).check_end()
    return stored


def _npz(path: Path, key: str | None) -> Array:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return np.asarray(archive[_choose(path, key, archive.files)])


def _pt(path: Path, key: str | None) -> Array:
    with needing("torch", "reading .pt"):
        import torch

    if not zipfile.is_zipfile(path):
        raise ValueError("it is no whole zip archive, which torch.save writes by default")
    try:
        found = torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:  # Its own message advises loading the file unsafely.
        raise ValueError("it holds other objects than tensors, which are never loaded") from None
    if tensors.is_tensor(found):
        refuse_key(path, key)
    else:
        items = found.items() if isinstance(found, Mapping) else enumerate(found)
        named = {str(name): item for name, item in items if tensors.is_tensor(item)}
        found = named[_choose(path, key, list(named))]
    try:
        return tensors.view(repr(str(path)), found)
    except InputTypeError as error:  # Its cures are for Python.
        raise RefusalError(error.fact) from None


def open_safetensors(path: Path) -> Any:
    with needing("safetensors", "reading .safetensors"):
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
        from safetensors import safe_open

    return safe_open(path, "numpy")


def safetensor(path: Path, key: str | None) -> Stored:
    """The library checks the file and describes its tensors. Its slices would copy, so map them."""
    with open_safetensors(path) as file:
        keys = file.offset_keys()
        key = _choose(path, key, keys)
        later = [file.get_slice(name) for name in keys[keys.index(key) :]]
        shape, stored = tuple(later[0].get_shape()), later[0].get_dtype()
        if stored.startswith(("F4", "F6_", "F8")):
            raise RefusalError(f"{key!r} holds {stored}, but floats need 16 bits or more")
        corner = (slice(0, 1),) * len(shape)
        dtype = (file.get_tensor(key) if math.prod(shape) <= 1 else later[0][corner]).dtype
        # The format allows no gaps between tensors, and nothing after the last.
        offset = path.stat().st_size - sum(map(_stored_bytes, later))
    return Stored(path, offset, dtype.newbyteorder("<"), shape)


def _stored_bytes(tensor: Any) -> int:
    bits = re.search(r"\d+", tensor.get_dtype())  # Only BOOL does not name its size.
    return math.prod(tensor.get_shape()) * (int(bits[0]) if bits else 8) // 8


READERS: Mapping[str, Callable[[Path, str | None], Array | Stored]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": safetensor,
    ".pt": _pt,
    ".pth": _pt,
}
