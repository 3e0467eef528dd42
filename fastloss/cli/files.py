"""Open the arrays that users name. Nothing is unpickled."""

import math
import mmap
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._engine.arrays import Array, storage_of
from .refusal import RefusalError, needing

_WITH_KEY = re.compile(r"(.*?\.(?:npz|safetensors)):(.*)", re.IGNORECASE | re.DOTALL)


@dataclass
class Source:
    name: str  # As it appears in messages.
    shape: tuple[int, ...]
    # A mapped file is mapped anew each time, so that the pages of finished blocks are let go.
    open: Callable[[], Array]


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
        open_array = _READERS[suffix](path, key)
        array = open_array()
    except RefusalError:
        raise
    except Exception as error:  # Each library has its own set of errors for a damaged file.
        cause = f"is truncated, or no {suffix} file of numbers"
        raise RefusalError(f"{name} {cause}: {error}") from None
    if not storage_of(array.dtype):
        cure = "; NumPy's formats lose the type bfloat16, so use .safetensors" * (
            array.dtype == "V2"
        )
        raise RefusalError(
            f"{name} holds {array.dtype}, not floats or integers of up to 64 bits{cure}"
        )
    return Source(name, array.shape, open_array)


def _choose(path: Path, key: str | None, keys: Sequence[str]) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return keys[0] if key is None else key
    listed = ", ".join(map(repr, keys[:12])) + ", …" * (len(keys) > 12)
    lack = f"holds {len(keys)} arrays" if key is None else f"has no array {key!r}"
    raise RefusalError(f"{str(path)!r} {lack}" + f": pick one of {listed} as FILE:KEY" * bool(keys))


def _in_huge_pages(array: Any) -> Array:
    """Mapping small pages takes longer than scoring them. Not every system takes this hint."""
    with suppress(AttributeError, OSError):
        array.base.madvise(mmap.MADV_HUGEPAGE)
    return array


def _npy(path: Path, _: str | None) -> Callable[[], Array]:
    return lambda: _in_huge_pages(np.lib.format.open_memmap(path, "r"))


def _npz(path: Path, key: str | None) -> Callable[[], Array]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        array = np.asarray(archive[_choose(path, key, archive.files)])
    return lambda: array


def _safetensors(path: Path, key: str | None) -> Callable[[], Array]:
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
            array = file.get_tensor(key)
            return lambda: array
        dtype = tensors[0][(slice(0, 1),) * len(shape)].dtype
        # The format allows no gaps between tensors, and nothing after the last.
        offset = path.stat().st_size - sum(map(_stored_bytes, tensors))
    return lambda: _in_huge_pages(np.memmap(path, dtype.newbyteorder("<"), "r", offset, shape))


def _stored_bytes(tensor: Any) -> int:
    bits = re.search(r"\d+", tensor.get_dtype())  # Only BOOL does not name its size.
    return math.prod(tensor.get_shape()) * (int(bits[0]) if bits else 8) // 8


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}
