"""The eval command."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import special

from fastloss.cli import predictions

from . import processes
from .test_compare import assert_summary, expected_summary, models

COMPARE = "w.npy --logits --reference z.npy --labels y.npy --ignore-index -100"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    arrays = dict(zip("zwy", models(rng, (3, 40, 17)), strict=True))
    for name, array in arrays.items():
        np.save(name, array)
    return arrays


@pytest.mark.parametrize("block_rows", [1, 7, 80, 1000])
def test_figures_whatever_the_blocks(block_rows, files, figures, monkeypatch):
    monkeypatch.setattr(predictions, "_BLOCK_ROWS", block_rows)
    z, w, y = files.values()
    assert_summary(figures(COMPARE), expected_summary(z, w, y))
    shifted = expected_summary(z[:, :-1], w[:, :-1], y[:, 1:])
    assert_summary(figures(COMPARE + " --shift"), shifted)
    keys = itertools.product(("entropy", "cross_entropy", "perplexity"), ("", "_stderr"))
    alone = {key + end: shifted[f"{key}_q{end}"] for key, end in keys}
    found = figures("w.npy --logits --labels y.npy --ignore-index=-100 --shift")
    assert found == pytest.approx(alone | {"rows": shifted["rows"]}, rel=1e-11)


def test_probabilities_and_a_single_row(files, figures):
    p = special.softmax(files["z"], -1)
    np.save("p", np.asfortranarray(p))
    np.save("row", [3, 3])
    for name, rows, entropy in ("p", 120, special.entr(p).sum() / 120), ("row", 1, np.log(2)):
        found = figures(f"{name}.npy --probabilities")
        assert (found["rows"], found["entropy"]) == (rows, pytest.approx(entropy))


@pytest.mark.parametrize("stored", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.quick
def test_formats(stored, files, figures):
    z, w, y = files["z"].astype(stored), files["w"].astype(stored), files["y"]
    others = {"mask": y > 0, "bytes": np.zeros(3, np.uint8), "one": np.array(1.0)}
    save_file(
        {"z": z, "model:w": w, "y": y[..., None].astype(np.int16), **others},
        "all.safetensors",
        {"a": "b"},
    )
    np.savez_compressed("one.npz", z.astype(">f4"))
    np.savez("two.npz", y=y, other=y + 1)
    for reference, labels in ("all.safetensors:z", "two.npz:y"), ("one.npz", "all.safetensors:y"):
        given = f"all.safetensors:model:w --logits --reference {reference} --labels {labels}"
        assert_summary(figures(given + " --ignore-index -100"), expected_summary(z, w, y), 1e-5)


def test_the_table_and_the_limits(files, run):
    expected = expected_summary(*files.values())
    for option, key in ("--max-kl", "kl_mean"), ("--max-perplexity", "perplexity_q"):
        assert run(f"{COMPARE} {option} {expected[key] * 1.001}")[::2] == (0, "")
        status, output, errors = run(f"{COMPARE} {option} {expected[key] * 0.999}")
        assert (status, errors.count("\n")) == (1, 1)
        assert option in errors
        assert f"{expected[key]:.6g}" in output


def test_any_figure_can_be_limited(files, run):
    z, w, y = files.values()
    kl = special.rel_entr(*special.softmax([z, w], -1)).sum(-1)[y >= 0]
    known = {
        "kl_p75": np.percentile(kl, 75),
        "top_agreement": expected_summary(z, w, y)["top_agreement"],
    }
    assert run(f"{COMPARE} --limit kl_p100.0>={kl.max() * 0.999}")[::2] == (0, "")
    for key, value in known.items():
        low, high = value * 0.999, value * 1.001
        assert run(f"{COMPARE} --limit {key}>={low} --limit {key}<={high}")[::2] == (0, "")
        status, _, errors = run(f"{COMPARE} --limit {key}<={low} --limit {key}>={high}")
        assert (status, errors.count(f"{key} is {value:.5f}"[:-1])) == (1, 2)


@pytest.mark.parametrize("packed", [False, True])
def test_masks_and_groups(packed, files, figures, monkeypatch):
    monkeypatch.setattr(predictions, "_BLOCK_ROWS", 25)
    z, w, y = files["z"], files["w"], files["y"].clip(0)
    positions = np.arange(40)
    mask = np.array([positions < 30, positions >= 5, positions >= 0])  # Padded at either end.
    groups = np.arange(3)[:, None] * 3 + positions // 15 * packed
    counts = mask[:, 1:] & mask[:, :-1] & (groups[:, 1:] == groups[:, :-1])
    expected = expected_summary(
        z[:, :-1], w[:, :-1], np.where(counts, y[:, 1:], -100), groups[:, 1:]
    )
    w[~mask], y[~mask] = np.nan, 99
    np.savez("all", w=w, y=y, mask=mask * 1, groups=groups if packed else groups[:, 0])
    found = figures(
        "all.npz:w --logits --reference z.npy --labels all.npz:y --shift --mask all.npz:mask "
        "--groups all.npz:groups --bytes 300"
    )
    assert_summary(found, expected)
    listed = [found["by_group"][key] for key in ("group", "rows")]
    assert listed == [part.tolist() for part in np.unique_counts(groups[:, 1:][counts])]
    bits = expected["cross_entropy_q"] * counts.sum() / np.log(2)
    assert found["bits_per_byte"] == pytest.approx(bits / 300)


def test_vocabularies_that_are_padded_differently(files, figures):
    z, w, y = files.values()
    np.save("w", np.pad(w, [(0, 0), (0, 0), (0, 3)], constant_values=np.nan))
    assert_summary(figures(COMPARE + " --classes 17"), expected_summary(z, w, y))


def test_several_models_are_ranked(files, run, figures):
    z, w, y = files.values()
    models = {"far.npy": 2 * w - z, "near$.npy": (w + z) / 2, "w.npy": w}
    for name, logits in models.items():
        np.save(name, logits)
    found = figures(arguments := "far.npy near$.npy " + COMPARE)
    assert [model["model"] for model in found] == ["near$.npy", "w.npy", "far.npy"]
    for model in found:
        assert_summary(model, expected_summary(z, models[model["model"]], y))
    status, output, errors = run(f"{arguments} --plot all.svg --max-kl {found[1]['kl_mean']}")
    assert [line.split()[:2] for line in output.splitlines()[1:]] == [
        ["1", "near$.npy"],
        ["2", "w.npy"],
        ["3", "far.npy"],
    ]
    assert (status, errors.split()[1]) == (1, "far.npy:")
    assert "near$.npy" in Path("all.svg").read_text(encoding="utf-8")


def test_figures_that_are_not_finite(files, run, figures):
    np.save("y", np.full((3, 40), -100))
    assert figures(COMPARE)["kl_mean"] is None
    assert run(COMPARE + " --max-kl inf --plot empty.png")[0] == 1
    files["w"][0, 0, 0] = -np.inf
    np.save("w", files["w"])
    assert figures("w.npy --logits --reference z.npy --plot infinite.png")["kl_max"] is None
    np.save("none", np.empty((0, 5)))
    assert figures("none.npy --logits") == {"rows": 0, "entropy": None, "entropy_stderr": None}


def test_the_plot_keeps_a_name_as_text(run):
    os.rename("w.npy", r"$\w$.npy")
    assert run(COMPARE.replace("w.npy", r"$\w$.npy") + " --plot rows.svg")[::2] == (0, "")
    drawing = Path("rows.svg").read_text(encoding="utf-8")
    assert all(text in drawing for text in (r"$\w$.npy", "Cross-entropy", "KL(reference"))


def test_the_plot_takes_any_name_and_any_loss(files, run):
    files["w"][..., 0] = np.finfo(float).min
    np.save("模型\t", files["w"])
    np.save("y", np.eye(3, 40, dtype=int))
    assert run(["模型\t.npy", "--logits", "--labels", "y.npy", "--plot", "rows.png"])[::2] == (
        0,
        "",
    )


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture
def bad_files(files, monkeypatch):
    monkeypatch.setattr(predictions, "_BLOCK_ROWS", 7)
    np.savez("two.npz", a=files["z"], b=files["w"])
    save_file(files, "all.safetensors")
    for name in "z.npy", "two.npz", "all.safetensors":
        Path("cut" + Path(name).suffix).write_bytes(Path(name).read_bytes()[:-9])
    for name in "empty.npy", "model.gguf":
        Path(name).touch()
    np.save("pickle", np.array([Trap()]))
    np.savez("pickle", np.array([Trap()]))
    np.save("text", ["a"])
    np.save("half", np.zeros(3, ml_dtypes.bfloat16))
    np.save("number", 1.0)
    np.save("flags", files["y"] > 0)
    np.save("column", np.zeros((9, 1)))
    np.save("steps", np.zeros((9, 1, 5)))
    save_file({"z": np.zeros((2, 2), ml_dtypes.float8_e4m3fn)}, "eight.safetensors")
    np.save("short", files["y"][:, 1:])
    files["w"][2, 31, 5], files["y"][:], files["y"][1, 20] = np.nan, 0, -100
    np.save("nan", files["w"])
    np.save("padded", files["y"][None])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.npy", "cannot open 'gone.npy': No such file"),
        (".", "has both .npy and .npz files"),
        ("model.gguf", "unsupported"),
        *((name, "truncated") for name in ("cut.npy", "cut.npz", "cut.safetensors", "empty.npy")),
        *((name, "file of numbers") for name in ("pickle.npy", "pickle.npz")),
        ("text.npy", "holds <U1"),
        ("half.npy", "use .safetensors"),
        ("number.npy", "2 or more classes"),
        ("column.npy", "2 or more classes"),
        ("steps.npy --labels y.npy --shift", "2 or more positions"),
        ("z.npy --labels y.npy --ignore-index 99999999999999999999999", "64 bits"),
        ("eight.safetensors", "holds F8_E4M3"),
        ("two.npz", "pick one of 'a', 'b' as FILE:KEY"),
        ("all.safetensors:x", "has no array 'x'"),
        ("z.npy --labels short.npy", "has shape (3, 39)"),
        ("z.npy --reference y.npy", "has 40 classes, but 'z.npy' has 17"),
        ("z.npy --reference steps.npy --classes 5", "needs a reference of (3, 40, 17)"),
        ("z.npy --classes 18", "has 17 classes, but --classes is 18"),
        ("z.npy --mask padded.npy", "'padded.npy'[0, 1, 20] is -100, but a mask"),
        ("z.npy --groups padded.npy", "'padded.npy'[0, 1, 20] is -100, but a group"),
        ("z.npy --groups short.npy", "needs groups of (3, 40)"),
        ("z.npy --labels flags.npy", "'flags.npy' holds booleans: pass it as --mask"),
        ("z.npy --bytes 9", "--bytes needs --labels"),
        ("z.npy --limit kl_p99<=1", "give no kl_p99, only rows, entropy"),
        ("z.npy --limit entropy<1", "write it as"),
        ("gone*.npy", "none matches"),
        ("nan.npy", "'nan.npy'[2, 31, 5] is nan"),
        ("z.npy --reference nan.npy", "'nan.npy'[2, 31, 5] is nan"),
        ("z.npy --labels padded.npy --shift", "'padded.npy'[0, 1, 20] is -100"),
        ("z.npy --labels padded.npy", "pass --ignore-index -100"),
        ("z.npy --probabilities", "not allowed with"),
        ("z.npy --shift", "--shift needs --labels"),
        ("z.npy --max-kl 1", "--max-kl needs --reference"),
        ("z.npy --reference z.npy --max-kl nan", "0 or more"),
        ("z.npy --plot z.npy", "--plot needs a .png"),
        ("z.npy --plot gone/a.png", "no such folder"),
    ],
)
@pytest.mark.usefixtures("bad_files")
def test_bad_input_gets_one_line_and_status_2(arguments, message, run):
    status, output, errors = run(arguments + " --logits")
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not Path("unpickled").exists()


def test_cures_speak_of_the_command(run):
    assert "pass --logits" in run("z.npy --probabilities")[2]
    assert run(["a\nb\x1b.npy", "--logits"])[2][:-1].isprintable()


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("safetensors", "a.safetensors", "safetensors"),
        ("matplotlib.figure", "z.npy --plot a.png", "plot"),
    ],
)
def test_a_missing_extra_is_named(module, arguments, extra, run, monkeypatch):
    Path("a.safetensors").touch()
    monkeypatch.setitem(sys.modules, module, None)
    status, _, errors = run(arguments + " --logits")
    assert status == 2
    assert f'pip install ".[{extra}]"' in errors


def test_progress_shows_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "/120 [00:00<?, ? rows/s]" in run("z.npy --logits")[2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_file_streams(tmp_path):
    np.lib.format.open_memmap("large.npy", "w+", np.float32, (20_000, 20_000))
    code = f"""
        import runpy
        sys.argv[1:] = "eval", {str(tmp_path / "large.npy")!r}, "--logits", "--json"
        try:
            runpy.run_module("fastloss", run_name="__main__")
        finally:
            print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    output, peak_kilobytes = processes.run(code).splitlines()
    assert json.loads(output)["entropy"] == pytest.approx(np.log(20_000), rel=1e-5)
    assert int(peak_kilobytes) < 500_000


def test_probabilities_are_not_read_as_logits(files, run):
    p = special.softmax(files["z"], -1).astype("f2")
    p[0, :5], p[1, 0] = 0, -100  # Padding.
    np.save("p", p)
    np.save("few", np.eye(2))
    np.save("positive", abs(files["z"]))
    for arguments in (
        "p.npy",
        "z.npy --reference p.npy",
        "p.npy --labels y.npy --json",
        "p.npy --classes 9",
    ):
        status, output, errors = run(arguments + " --logits")
        assert (status, output) == (2, "")
        assert "'p.npy' holds probabilities" in errors
    assert run("few.npy --logits")[0] == run("positive.npy --logits")[0] == 0


def test_labels_from_1_are_not_advised_to_be_skipped(run):
    np.save("y", np.arange(120).reshape(3, 40) % 17 + 1)
    assert run("z.npy --logits --labels y.npy")[2].endswith("from 0 to 16\n")


def _shell(line, **environment):
    """Run the command as `fastloss` in a shell line."""
    define = f'fastloss() {{ "{sys.executable}" -m fastloss eval "$@"; }}; '
    environment = os.environ | {"PYTHONPATH": str(processes.ROOT)} | environment
    environment.pop("PYTHONUNBUFFERED", None)
    done = subprocess.run(
        define + line, shell=True, env=environment, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and ulimit -v")


@linux
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_the_status_holds_without_stderr(redirection):
    assert _shell(f"fastloss gone.npy --logits --json {redirection}") == (2, "", "")
    status, output, _ = _shell(f"fastloss {COMPARE} --json --max-kl 0 {redirection}")
    assert (status, json.loads(output)["kl_mean"] > 0) == (1, True)


@linux
def test_a_report_that_cannot_be_written():
    status, _, errors = _shell("fastloss z.npy --logits >/dev/full")
    assert (status, errors) == (2, "fastloss: [Errno 28] No space left on device\n")


@linux
def test_an_import_that_fails(tmp_path):
    for kilobytes in 80_000, 200_000, 350_000:
        assert _shell(f"ulimit -v {kilobytes}; fastloss z.npy --logits")[:2] == (2, "")
    Path("numba.py").write_text("raise MemoryError")
    assert _shell("fastloss z.npy --logits") == (
        2,
        "",
        "fastloss: could not start: MemoryError()\n",
    )
    Path("bin").mkdir()
    Path("bin/fastloss").write_text("from fastloss.cli import main")
    paths = f"{tmp_path}:{processes.ROOT}"
    assert _shell(f'"{sys.executable}" bin/fastloss', PYTHONPATH=paths)[0] == 2
    status, _, errors = _shell(f'"{sys.executable}" -c "import fastloss"')
    assert (status, "Traceback" in errors) == (1, True)


@linux
def test_a_file_that_is_larger_than_the_memory_limit():
    for name, fortran in ("c.npy", False), ("f.npy", True):  # Sparse files, which take no disk.
        np.lib.format.open_memmap(name, "w+", np.float32, (2**15, 2**15), fortran)
    status, output, errors = _shell("ulimit -v 3000000; fastloss c.npy --logits --json")
    assert (status, errors) == (0, "")
    assert json.loads(output)["entropy"] == pytest.approx(np.log(2**15))
    status, _, errors = _shell("ulimit -v 3000000; fastloss f.npy --logits")
    assert (status, "needs more memory" in errors) == (2, True)
