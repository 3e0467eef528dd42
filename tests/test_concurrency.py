"""Threads, forks, shutdown and Ctrl-C, in real processes."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import fastloss as fl
from fastloss._runtime import allowance

from . import processes, rows

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")
WORK = """
    def work(classes):
        z = fl.Logits(np.zeros((2**21 // classes, classes)))
        return round(float(fl.entropy(z, base=2, reduction="mean")), 9)
"""


@pytest.mark.parametrize(
    "shape", [(200_000, 7), (90, 1111), (1900, 1111), (1, 2_100_001), (3, 700_000)], ids=str
)
def test_the_same_bits_at_any_thread_count(shape, dtype, rng, set_threads):
    z, w = rng.standard_normal((2, *shape)).astype(dtype) * 3
    p, labels = rows.softmax(z.astype(float)).astype(dtype), z.argmax(-1)

    def results():
        return [
            fl.entropy(p),
            fl.kl_divergence(fl.Logits(z), fl.Logits(w), reduction="mean"),
            fl.js_divergence(p, fl.Logits(w)),
            fl.l2_loss(z, w, reduction="sum"),
            fl.l2_loss(z, w, reduction="sum", axis=0),
            *fl.value_and_grad(fl.cross_entropy, labels, fl.Logits(w), reduction="mean"),
        ]

    set_threads(1)
    expected = results()
    for count in 2, 3, 8:
        set_threads(count)
        assert fl.get_num_threads() == count
        for found, wanted in zip(results(), expected, strict=True):
            assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [((5, 3, 7), 5), ((None, 3, 7), 3), ((None, None, "7,2"), 7), ((None, None, None), 1)],
)
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_thread_count(settings, expected):
    names = "FASTLOSS_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(fl.get_num_threads())"
    assert processes.run(code, **dict(zip(names, settings, strict=True))) == str(expected)


V1, V2 = "4:cpu,cpuacct:/pod/box\n3:memory:/other\n0::/\n", "0::/pod/box\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 64),
        (V2, {"pod/box/cpu.max": "max 100000"}, 64),
        (V2, {"pod/box/cpu.max": "250000 100000"}, 3),
        (V2, {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "20000 100000"}, 1),
        (V2, {"cpu.max": "400000 100000", "other/cpu.max": "100000 100000"}, 4),
        ("0::/\n", {"cpu.max": "9000000 100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "50000"}, 2),
        (V1, {"cpu/pod/cpu.cfs_quota_us": "500000", "cpu/pod/cpu.cfs_period_us": "100000"}, 5),
    ],
)
def test_a_quota_lowers_the_count_of_cpus(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    tree = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (tree | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert allowance.cpus(tmp_path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.quick
def test_helpers_sleep_between_calls_and_wake_for_the_next():
    code = """
    from pathlib import Path

    def sleeps():
        # How often each helper has gone to sleep, once all are asleep.
        helpers = [t.native_id for t in threading.enumerate() if t.name == "fastloss"]
        for _ in range(300):
            time.sleep(0.1)
            texts = [Path(f"/proc/self/task/{n}/status").read_text() for n in helpers]
            if all("(sleeping)" in text for text in texts):
                return [int(text.split("voluntary_ctxt_switches:")[1].split()[0]) for text in texts]

    work(4)
    before, later = sleeps(), sleeps()
    for _ in range(20):
        work(4)
    print(len(before), before == later, all(a > b for a, b in zip(sleeps(), later)))
    """
    assert processes.run(WORK + code, FASTLOSS_NUM_THREADS=5) == "4 True True"


@pytest.mark.quick
def test_many_callers_at_once(rng, set_threads):
    batches = [fl.Logits(z) for z in rng.standard_normal((4, 1200, 500))]
    expected = [fl.entropy(batch) for batch in batches]

    def call(number):
        if number % 16 == 0:
            set_threads(1 + number % 3)
        return fl.entropy(batches[number % 4])

    with ThreadPoolExecutor(12) as pool:
        for number, found in enumerate(pool.map(call, range(200))):
            assert_array_equal(found, expected[number % 4])


def test_many_first_callers_at_once(tmp_path):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    print(*ThreadPoolExecutor(8).map(work, [2, 4, 512, 1024] * 2))
    """
    assert (
        processes.run(WORK + code, NUMBA_CACHE_DIR=tmp_path) == "1.0 2.0 9.0 10.0 1.0 2.0 9.0 10.0"
    )


@posix
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_after_a_call(method, tmp_path):
    code = f"""
    if __name__ == "__main__":
        import multiprocessing
        work(4)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(pool.map(work, [2, 8, 1024]), work(16))
    """
    (tmp_path / "job.py").write_text(processes.script(WORK + code))
    job = processes.start(
        "-Wignore::DeprecationWarning",
        tmp_path / "job.py",
        PYTHONPATH=processes.ROOT,
        FASTLOSS_NUM_THREADS=3,
    )
    assert processes.finish(job, 120) == "[1.0, 3.0, 10.0] 4.0"


@posix
def test_a_fork_during_a_compilation(tmp_path):
    code = """
    import signal, warnings
    from numba.core import event

    class Compiling(event.Listener):
        began = threading.Event()
        def on_start(self, _):
            self.began.set()
            time.sleep(0.2)
        def on_end(self, _):
            pass

    warnings.simplefilter("ignore", DeprecationWarning)
    event.register("numba:compile", Compiling())
    threading.Thread(target=work, args=[2]).start()
    assert Compiling.began.wait(60)
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(int(work(8) + fl.l1_loss(1, 3)))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert processes.run(WORK + code, NUMBA_CACHE_DIR=tmp_path) == "5"


def test_a_call_imports_nothing_where_a_fork_could_catch_it_half_way(tmp_path):
    code = """
    from numba.core.compiler_lock import global_compiler_lock

    unguarded = []
    def note(event, arguments):
        if event == "import" and not global_compiler_lock.is_locked():
            unguarded.append(arguments[0])
    sys.addaudithook(note)
    print(work(2), *unguarded)
    """
    assert processes.run(WORK + code, NUMBA_CACHE_DIR=tmp_path, FASTLOSS_NUM_THREADS=2) == "1.0"


def test_a_first_import_at_exit():
    code = (
        f"import atexit; atexit.register(exec, {processes.script(WORK) + 'print(work(8))'!r}, {{}})"
    )
    assert processes.finish(processes.start("-c", code, FASTLOSS_NUM_THREADS=2)) == "3.0"


@posix
def test_a_torch_data_loader():
    pytest.importorskip("torch")
    code = """
    import torch, warnings

    warnings.simplefilter("ignore")
    torch.set_num_threads(3)
    work(2)
    loader = torch.utils.data.DataLoader(
        [4, 8], None, num_workers=2, multiprocessing_context="fork", timeout=60,
        collate_fn=lambda classes: (work(classes), fl.get_num_threads()),
    )
    print(list(loader), torch.get_num_threads(), fl.get_num_threads())
    """
    settings = {"FASTLOSS_NUM_THREADS": None, "NUMBA_NUM_THREADS": None, "OMP_NUM_THREADS": 4}
    assert processes.run(WORK + code, **settings) == "[(2.0, 1), (3.0, 1)] 3 4"


@pytest.mark.parametrize("before", ["pass", "work(2)"])
def test_a_call_at_exit(before, tmp_path):
    code = f"""
    import atexit
    {before}
    atexit.register(lambda: print(work(8)))
    """
    assert processes.run(WORK + code, FASTLOSS_NUM_THREADS=2, NUMBA_CACHE_DIR=tmp_path) == "3.0"


@posix
def test_ctrl_c_stops_every_worker():
    code = """
    import signal

    z = np.broadcast_to(np.float32(0), (10**6, 10**6))
    fl.entropy(fl.Logits(z[:2]), out=np.zeros(2, np.float32))
    out = np.zeros(len(z), np.float32)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        while not out.any():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    try:
        fl.entropy(fl.Logits(z), out=out)
    except KeyboardInterrupt:
        seen = out.copy()
        time.sleep(0.3)
        print(np.array_equal(out, seen), out.all(), work(8))
    """
    assert processes.run(WORK + code, FASTLOSS_NUM_THREADS=3) == "True False 3.0"
