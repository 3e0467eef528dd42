"""The compile cache on disk: one file for each function and signature, which is checked before use.

Numba's own cache runs whatever a file holds, does not notice an edit to a helper, and has an index
that breaks when processes add to it at once.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from .simd import target


def _essence(part: Any) -> Any:
    """What a code object does, without where it was read from or how strings were hashed."""
    if isinstance(part, CodeType):
        names = part.co_names, part.co_varnames, part.co_freevars, part.co_cellvars
        constants = list(map(_essence, part.co_consts))
        return part.co_code, part.co_exceptiontable, part.co_argcount, names, constants
    return sorted(map(repr, part)) if isinstance(part, frozenset) else part


@cache
def code_digest() -> bytes | None:
    """Of the package's modules, as their loaders give them: the source, or else the bytecode.

    So it serves a folder, a zip file and bare bytecode alike. The package takes it at import,
    before an upgrade can replace the files. It is None if a loader keeps the code to itself.
    """
    digest = hashlib.sha256()
    for name in sorted(name for name in list(sys.modules) if name.startswith("fastloss.")):
        loader: Any = sys.modules[name].__loader__
        try:
            code = loader.get_source(name) or _essence(loader.get_code(name))
        except AttributeError, ImportError:
            code = None
        if not code:
            return None
        digest.update(str(code).encode())
    return digest.digest()


def key_of(name: str) -> str:
    """A hash of all that the machine code of this name depends on."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    facts = name, code_digest(), versions, target.identity()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _folders() -> Iterator[tuple[Path, bool]]:
    """Each place to look in, up to the first that can be written, and whether it is that one."""
    places = [Path(config.CACHE_DIR, "fastloss")] if config.CACHE_DIR else []
    places += Path(__file__).with_name("__pycache__"), Path(user_cache_dir("numba"), "fastloss")
    for folder in places if code_digest() else ():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        writable = os.path.isdir(folder) and os.access(folder, os.W_OK)
        yield folder, writable
        if writable:
            return


def _seal(file_name: str, content: bytes) -> bytes:
    return hashlib.sha256(file_name.encode() + content).digest()


class Store(NullCache):
    """Serves Numba as the cache of one function. A file is its seal, then the pickled function."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _file_name(self, signature: Any) -> str:
        return f"{self._key}-{hashlib.sha256(str(signature).encode()).hexdigest()[:8]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature)
        for folder, _ in _folders():
            try:
                stored = (folder / name).read_bytes()
            except OSError:
                continue
            if stored[:32] == _seal(name, stored[32:]):
                context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        name = self._file_name(signature)
        for folder in [folder for folder, writable in _folders() if writable]:
            content, draft = serialize.dumps(result._reduce()), folder / os.urandom(8).hex()
            with suppress(OSError):  # A full disk only costs the next process a compilation.
                try:
                    draft.write_bytes(_seal(name, content) + content)
                    draft.replace(folder / name)
                finally:
                    draft.unlink(missing_ok=True)
