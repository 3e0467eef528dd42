"""Run code in a new Python process."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import fastloss

ROOT = Path(__file__).parent.parent
PRELUDE = "import os, sys, threading, time\nimport numpy as np\nimport fastloss as fl\n"


def start(*arguments, cwd=ROOT, **environment):
    """A variable that is None is unset."""
    merged = {**os.environ, **environment}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=300):
    """The output of a process that must succeed, and say nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), output + errors
    return output.strip()


def script(code):
    return PRELUDE + textwrap.dedent(code)


def run(code, **environment):
    return finish(start("-c", script(code), **environment))


def copy_of_package(folder):
    """A copy that a process in `folder` imports, and that a test may edit."""
    source, copy = Path(fastloss.__file__).parent, folder / "fastloss"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    return copy


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{old!r} is not in {file.name} exactly once"
    file.write_text(text.replace(old, new), encoding="utf-8")
