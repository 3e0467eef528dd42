"""Work in the standard floating-point mode, whatever the thread was left in.

JAX's callbacks, `torch.set_flush_denormal` and libraries built with fast math flush subnormals to
zero. That reaches kernels, Python's own arithmetic, and the constants that are traced into kernels.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, wraps

from .cache import c_function
from .simd.float_mode import standard_mode, swap_mode
from .simd.lanes import I64, where

_TINY, _SMALL = sys.float_info.min, 2.0**-60
_ABOVE_TINY = 1.5 * _TINY


def is_standard() -> bool:
    return 1.0 + _SMALL == 1.0 - _SMALL and _ABOVE_TINY - _TINY > 0.0


@cache
def _swapper() -> Callable[[int], int]:
    """It sets a mode, or the standard one for -1, and returns the last."""
    address = c_function(
        "swap mode", lambda mode: swap_mode(where(mode < 0, standard_mode(), mode)), I64
    )
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)


def in_standard_mode[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if is_standard():
            return function(*args, **kwargs)
        swap = _swapper()
        old = swap(-1)
        try:
            return function(*args, **kwargs)
        finally:
            swap(old)

    return guarded
