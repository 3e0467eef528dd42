"""Turn a formula into machine code. Every use of llvmlite and of Numba's private parts is here."""
