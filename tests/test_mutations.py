"""The accuracy tests can fail: they catch faults that are planted in a copy of the package."""

import shutil

import pytest

from . import processes

FAULTS = {
    "nothing": ("__init__.py", "__all__ = [", "__all__  = ["),
    "a wrong coefficient": (
        "_codegen/simd/coefficients.py",
        "0.961796693921155,",
        "0.961796697921155,",
    ),
    "a dropped tail element": (
        "_codegen/refs.py",
        "(1 << left) - 1 ",
        "((1 << left) - 1) >> 1 ",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.exhaustive
def test_a_planted_fault_is_caught(fault, tmp_path):
    file, old, new = FAULTS[fault]
    processes.edit(processes.copy_of_package(tmp_path) / file, old, new)
    for folder in "tests", "bench":
        shutil.copytree(processes.ROOT / folder, tmp_path / folder)
    test = "test_every_element_counts_at_each_boundary[float64-entropy-probabilities]"
    run = processes.start(
        "-m", "pytest", "--exhaustive", f"tests/test_accuracy.py::{test}", cwd=tmp_path
    )
    output = run.communicate()[0]
    assert run.returncode == (fault != "nothing"), output
    assert ("AssertionError" in output or "ValueError" in output) == (fault != "nothing")
