"""Compile through Numba's disk cache, without its traps.

Numba's index breaks when processes add different signatures of one function, and it does not notice
an edit to a helper. So each kernel is a function of its own, with one signature, named by a hash of
all that its code depends on.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from .._simd import target
from .._simd.entry import arithmetic
from .._simd.lanes import Lanes

Compiled = TypeVar("Compiled")
_loaded: dict[str, Any] = {}

if hasattr(os, "register_at_fork"):
    # A child forked during a compilation would inherit the lock, and wait for it for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@cache
def _environment() -> bytes:
    package = Path(__file__).parent.parent
    folders = "_simd", "_formulas", "_kernels"
    sources = [file for folder in folders for file in sorted((package / folder).glob("*.py"))]
    facts = numba.__version__, llvmlite.__version__, target.identity()
    return hashlib.sha256(repr(facts).encode() + b"".join(map(Path.read_bytes, sources))).digest()


def compiled(
    name: str,
    make_function: Callable[[], Any],
    compile_: Callable[[Any, bool], Compiled],
) -> Compiled:
    """Return `compile_(make_function(), use_cache)`, once a process for each `name`."""
    if name not in _loaded:
        with global_compiler_lock:
            if name not in _loaded:
                _loaded[name] = _compile(name, make_function(), compile_)
    return _loaded[name]


def _compile(name: str, function: Any, compile_: Callable[[Any, bool], Compiled]) -> Compiled:
    digest = hashlib.sha256(_environment() + name.encode()).hexdigest()[:24]
    function.__qualname__ = f"{function.__name__}_{digest}"
    # A damaged file raises whatever unpickling makes of it, and no writable folder a RuntimeError.
    # A fault of our own raises again in the last attempt.
    with suppress(Exception):
        return compile_(function, True)
    with suppress(Exception):
        FunctionCache(function).flush()
        return compile_(function, True)
    return compile_(function, False)


def calling(template: Any, body: Any) -> Any:
    """A copy of `template` in which the global `body` is the given intrinsic.

    Numba would pickle a closure into the cache's key, differently in each process.
    """
    return type(template)(template.__code__, {**template.__globals__, "body": body})


def c_function(template: Any, signature: str, name: str, trace: Callable[..., Lanes]) -> int:
    """The address of `template`, compiled with `trace` as its body."""
    return compiled(
        name,
        lambda: calling(template, arithmetic(trace)),
        lambda function, cache: numba.cfunc(signature, cache=cache)(function),
    ).address
