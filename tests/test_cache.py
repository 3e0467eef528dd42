"""What is compiled when, and that the disk cache never gives a wrong kernel."""

import compileall
import shutil
import textwrap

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
            for shape in (1, 5), (4000, 2), (3, 4, 500), (1, 500_000):
                z = np.zeros(shape, np.float32)
                for given in z, z.T, z[::-1, ::2], np.broadcast_to(z, (2, *shape)):
                    fl.entropy(fl.Logits(given), normalize=True)
                    fl.entropy(fl.Logits(given), axis=0, base=2, reduction="mean", normalize=True)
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


def _flip_a_bit(content, other):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :]


DAMAGE = {
    "truncated": lambda content, other: content[: len(content) // 2],
    "a page of zeros": lambda content, other: content[:1024] + bytes(4096) + content[5120:],
    "a flipped bit": _flip_a_bit,
    "another kernel's file": lambda content, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.quick
@pytest.mark.exhaustive(keep=1)
def test_damaged_files_are_replaced_and_never_run(damage, tmp_path):
    job(NUMBA_CACHE_DIR=tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.rglob("*.nbc")}
    for file, other in zip(files, [*list(files)[1:], next(iter(files))], strict=True):
        file.write_bytes(DAMAGE[damage](files[file], files[other]))
    damaged = {file: file.read_bytes() for file in files}
    assert job(NUMBA_CACHE_DIR=tmp_path) == (RIGHT, True)
    assert not any(file.read_bytes() == content for file, content in damaged.items())
    assert job(NUMBA_CACHE_DIR=tmp_path) == (RIGHT, False)


@pytest.mark.quick
def test_numbas_switch_for_coverage_changes_nothing(tmp_path):
    assert job(NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1) == (RIGHT, True)
    assert job(NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1) == (RIGHT, False)


def test_nowhere_to_write(tmp_path):
    # A file where a folder must be stops root too, which permissions do not.
    blocker = processes.copy_of_package(tmp_path) / "_codegen" / "__pycache__"
    blocker.touch()
    places = {"HOME": blocker, "XDG_CACHE_HOME": blocker, "NUMBA_CACHE_DIR": None}
    assert job(cwd=tmp_path, **places) == (RIGHT, True)
    assert not list(tmp_path.rglob("*.nbc"))


def _as_folder(package, place):
    shutil.copytree(package, place / "fastloss", dirs_exist_ok=True)
    return place


def _as_zip(package, place):
    return shutil.make_archive(str(place), "zip", package.parent, "fastloss")


def _as_bytecode(package, place):
    compileall.compile_dir(_as_folder(package, place), quiet=1, legacy=True, force=True)
    for source in place.rglob("*.py"):
        source.unlink()
    return place


DOUBLING = "losses/distances.py", "target) ** 2", "target) ** 2 * 2"


@pytest.mark.parametrize("install", [_as_folder, _as_zip, _as_bytecode])
@pytest.mark.exhaustive(keep=1)
def test_an_upgrade_is_noticed(install, tmp_path):
    package = processes.copy_of_package(tmp_path / "source")
    place = install(package, tmp_path / "installed")
    settings = {"cwd": tmp_path, "PYTHONPATH": place, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert job(**settings) == (RIGHT, True)
    assert job(**settings) == (RIGHT, False)
    processes.edit(package / DOUBLING[0], *DOUBLING[1:])
    install(package, tmp_path / "installed")
    assert job(**settings) == ("3.0000 8.0000 5.0000", True)


def test_a_process_that_outlives_an_upgrade_leaves_no_old_kernel_for_the_new_code(tmp_path):
    file = processes.copy_of_package(tmp_path) / DOUBLING[0]
    code = f"""
        file = __import__("pathlib").Path({str(file)!r})
        file.write_text(file.read_text("utf-8").replace(*{DOUBLING[1:]}), "utf-8")
        print(fl.l2_loss([1.0], [3.0], reduction="sum"))
    """
    assert processes.run(code, cwd=tmp_path, NUMBA_CACHE_DIR=None) == "4.0"
    assert job(cwd=tmp_path, NUMBA_CACHE_DIR=None)[0] == "3.0000 8.0000 5.0000"


def test_a_folder_that_cannot_be_written_is_still_read(tmp_path):
    job(NUMBA_CACHE_DIR=tmp_path)
    # Permissions do not stop root, so the answer is given for it.
    read_only = "os.access = lambda *_, **__: False\n"
    code = processes.script(read_only) + textwrap.dedent(JOB)
    assert processes.finish(processes.start("-c", code, NUMBA_CACHE_DIR=tmp_path)) == f"{RIGHT} 0"
