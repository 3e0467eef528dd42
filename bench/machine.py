"""What the figures were measured on."""

import platform
from importlib.metadata import version

import fastloss as fl
from fastloss._codegen.simd import target


def describe(libraries: tuple[str, ...] = ("numba", "numpy")) -> str:
    versions = [f"{name} {version(name)}" for name in libraries]
    cpu = (
        f"{platform.machine()} ({target.identity()[1]}, {8 * target.register_bytes()}-bit vectors)"
    )
    threads = f"{fl.get_num_threads()} threads"
    return ", ".join(
        [cpu, threads, platform.system(), f"Python {platform.python_version()}", *versions]
    )
