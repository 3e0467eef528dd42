"""The time from starting Python to the first result, beside a trivial cached Numba function."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fastloss

_SCRIPTS = {
    "trivial": """
import numba
@numba.njit(cache=True)
def following(x):
    return x + 1
following(1)
""",
    "entropy": "fl.entropy(z + 0.25)",
    "cross_entropy": "fl.cross_entropy([0, 1], fl.Logits(z))",
    "kl_divergence": "fl.kl_divergence(fl.Logits(z), fl.Logits(z))",
}
_PRELUDE = "import numpy as np, fastloss as fl\nz = np.zeros((2, 4), np.float32)\n"


def startup_times(rounds: int = 7) -> dict[tuple[str, str], float]:
    """The least seconds, by script and by "cold" or "warm" cache."""
    # As an installer does. A checkout has no bytecode under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(Path(fastloss.__file__).parent, quiet=1)
    seen: dict[tuple[str, str], list[float]] = {}
    for _ in range(rounds):
        for name, code in _SCRIPTS.items():
            with tempfile.TemporaryDirectory() as folder:
                script = Path(folder, "script.py")
                script.write_text(code if name == "trivial" else _PRELUDE + code)
                for state in "cold", "warm":
                    began = time.perf_counter()
                    environment = os.environ | {"NUMBA_CACHE_DIR": folder}
                    subprocess.run([sys.executable, script], env=environment, check=True)
                    seen.setdefault((name, state), []).append(time.perf_counter() - began)
    return {key: min(times) for key, times in seen.items()}
