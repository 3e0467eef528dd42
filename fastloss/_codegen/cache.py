"""Compile each function once a process, through the store on disk."""

import os
from collections.abc import Callable
from typing import Any

from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.sigutils import normalize_signature

from .simd.entry import address_of
from .simd.lanes import Kind, Lanes
from .store import Store, key_of

body: Any = None  # See `calling`.
_loaded: dict[str, Any] = {}
_holders: list[Any] = []  # Of the code that only addresses refer to.

if hasattr(os, "register_at_fork"):
    # A child forked during a compilation would inherit the lock, and wait for it for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compiled[Compiled](
    name: str,
    make_function: Callable[[], Any],
    compile_: Callable[[Any, Store], Compiled],
) -> Compiled:
    """Return `compile_(make_function(), store)`, once a process for each `name`."""
    if name not in _loaded:
        with global_compiler_lock:
            if name not in _loaded:
                function, key = make_function(), key_of(name)
                # Its symbols must differ from those of any function that another process compiled.
                function.__qualname__ = f"{function.__name__}_{key}"
                _loaded[name] = compile_(function, Store(key))
    return _loaded[name]


def calling(template: Any, body: Any) -> Any:
    """A copy of `template` in which the global `body` is the given intrinsic."""
    return type(template)(template.__code__, {**template.__globals__, "body": body})


def _locate() -> int:
    return body()


def c_function(name: str, trace: Callable[..., Lanes], *kinds: Kind) -> int:
    """The address of a C function of such arguments, which returns an integer."""

    def compile_(function: Any, store: Store) -> int:
        result: Any = CFunc(function, normalize_signature("i8()"), locals={}, options={})
        result._cache = store
        result.compile()
        _holders.append(result)
        return result.ctypes()

    return compiled(name, lambda: calling(_locate, address_of(trace, kinds)), compile_)
