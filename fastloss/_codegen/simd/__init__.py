"""Vector arithmetic that is traced into LLVM IR while Numba compiles a kernel.

This is the only package that imports llvmlite.
"""
