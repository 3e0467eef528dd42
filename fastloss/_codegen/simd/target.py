"""What the CPU that Numba compiles for can do."""

from functools import cache

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target


@cache
def identity() -> tuple[str, str, str]:
    """The target's triple, CPU name and feature list."""
    with global_compiler_lock:  # This imports, and a fork waits for that lock.
        triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


def _has(feature: str) -> bool:
    return f"+{feature}," in f"{identity()[2]},"


def is_x86() -> bool:
    return identity()[0].startswith("x86_64")


def is_arm() -> bool:
    return identity()[0].startswith(("aarch64", "arm64"))


def has_fma() -> bool:
    return _has("fma") or is_arm()


def widens_float16() -> bool:
    """Elsewhere LLVM calls a helper that Numba does not link, and the process crashes."""
    return _has("f16c") or is_arm()


def has_masked_moves() -> bool:
    """Elsewhere a masked load or store becomes a branch for each lane."""
    return _has("avx")


def has_mask_registers() -> bool:
    return _has("avx512f")


@cache
def register_bytes() -> int:
    return 64 if _has("avx512f") else 32 if _has("avx") else 16
