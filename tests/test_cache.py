"""What is compiled when, and that the disk cache never gives a wrong kernel."""

import pytest

from . import processes

# Prints three results, then how many functions the process compiled.
JOB = """
    from numba.core import event

    with event.install_recorder("numba:compile") as compiled:
        calls = [
            lambda: fl.entropy(np.full(8, 0.125, np.float32), base=2),
            lambda: fl.l2_loss([1.0], [3.0], reduction="sum"),
            lambda: fl.xlogy(5, np.e),
        ]
        first = int(os.environ.get("FIRST", 0))
        results = {n % 3: calls[n % 3]() for n in range(first, first + 3)}
    print(*(f"{results[n]:.4f}" for n in range(3)), sum(e.is_start for _, e in compiled.buffer))
"""
RIGHT = "3.0000 4.0000 5.0000"


def job(**environment):
    results, _, compiled = processes.run(JOB, **environment).rpartition(" ")
    return results, int(compiled) > 0


def test_importing_compiles_nothing(tmp_path):
    code = """
from numba.core import event
with event.install_recorder("numba:compiler_lock") as locks:
    import fastloss, fastloss.cli
print(len(locks.buffer))
"""
    assert processes.finish(processes.start("-c", code, NUMBA_CACHE_DIR=tmp_path)) == "0"


def test_a_new_shape_or_layout_compiles_nothing(tmp_path):
    code = """
        from numba.core import event

        fl.entropy(fl.Logits(np.zeros((2, 3), np.float32)))
        with event.install_recorder("numba:compile") as compiled:
            for shape in (1, 5), (4000, 2), (3, 4, 500), (1, 10**6):
                z = np.zeros(shape, np.float32)
                for given in z, z.T, z[::-1, ::2], np.broadcast_to(z, (2, *shape)):
                    fl.entropy(fl.Logits(given))
                    fl.entropy(fl.Logits(given), axis=0, base=2, reduction="mean")
        print(len(compiled.buffer))
    """
    assert processes.run(code, NUMBA_CACHE_DIR=tmp_path) == "0"


def test_processes_race_and_a_later_one_hits(tmp_path):
    racers = [
        processes.start("-c", processes.script(JOB), NUMBA_CACHE_DIR=tmp_path, FIRST=first)
        for first in range(6)
    ]
    assert [processes.finish(racer).rpartition(" ")[0] for racer in racers] == [RIGHT] * 6
    files = sorted(tmp_path.rglob("*"))
    assert job(NUMBA_CACHE_DIR=tmp_path) == (RIGHT, False)
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_files_are_repaired(pattern, tmp_path):
    job(NUMBA_CACHE_DIR=tmp_path)
    for file in tmp_path.rglob(pattern):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert job(NUMBA_CACHE_DIR=tmp_path) == (RIGHT, True)
    assert job(NUMBA_CACHE_DIR=tmp_path) == (RIGHT, False)


def test_nowhere_to_write(tmp_path):
    # A file where a folder must be stops root too, which permissions do not.
    blocker = processes.copy_of_package(tmp_path) / "_kernels" / "__pycache__"
    blocker.touch()
    places = {"HOME": blocker, "XDG_CACHE_HOME": blocker, "NUMBA_CACHE_DIR": None}
    assert job(cwd=tmp_path, **places) == (RIGHT, True)
    assert not list(tmp_path.rglob("*.nbi"))


def test_an_edited_helper_is_noticed(tmp_path):
    package = processes.copy_of_package(tmp_path)
    assert job(cwd=tmp_path, NUMBA_CACHE_DIR=None) == (RIGHT, True)
    processes.edit(package / "_formulas" / "pointwise.py", "(error * error,", "(error * error * 2,")
    assert job(cwd=tmp_path, NUMBA_CACHE_DIR=None) == ("3.0000 8.0000 5.0000", True)
