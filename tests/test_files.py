"""Shards, .pt, the file of `fastloss top`, and `load`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy import special

import fastloss as fl
from fastloss.cli import main, predictions

from . import processes
from .test_cli import Trap
from .test_compare import assert_summary, expected_summary, models

SAMPLE = Path(__file__).with_name("data") / "top-version-1.safetensors"
SHAPES = {2: (2, 9), 10: (3, 5), 11: (1, 12)}  # In natural order, which is not that of their text.
SHARDED = "w --logits --reference z/part-*.npy --labels y --ignore-index -100"


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch, rng):
    """Each array, with its shards padded to one shape."""
    monkeypatch.chdir(tmp_path)
    z, w, y = arrays = models(rng, (3, 3, 12, 7))
    for place, (number, (size, length)) in enumerate(SHAPES.items()):
        y[place, size:] = y[place, :, length:] = -100
        for name, array in zip("zwy", arrays, strict=True):
            Path(name).mkdir(exist_ok=True)
            np.save(f"{name}/part-{number}", array[place, :size, :length])
    Path("w/README.md").touch()
    return z, w, y


def refused(result, *words):
    status, output, errors = result
    return (status, output, errors.count("\n")) == (2, "", 1) and all(x in errors for x in words)


def test_shards_of_different_shapes(shards, figures, run):
    z, w, y = shards
    assert_summary(figures(SHARDED), expected_summary(z, w, y))
    np.save("documents", [0, 1, 2, 2, 3, 4])  # One file for all the shards.
    groups = np.array([[0, 1, 0], [2, 2, 3], [4, 0, 0]])[..., None]
    expected = expected_summary(z[:, :, :-1], w[:, :, :-1], y[:, :, 1:], groups)
    assert_summary(figures(SHARDED + " --shift --groups documents.npy"), expected)
    worst = [*SHAPES][expected["worst_rows"][0][0]]
    assert f"is in 'w/part-{worst}.npy'" in run(SHARDED + " --shift")[1]


def test_shards_that_do_not_line_up(shards, run):
    np.save("documents", [0, 1, 2, -1, 3, 4])
    assert refused(run(SHARDED + " --groups documents.npy"), "'documents.npy'[3] is -1")
    np.save("documents", [0, 1, 2])
    assert refused(run(SHARDED + " --groups documents.npy"), "'documents.npy', of shape (3,)")
    os.rename("y/part-11.npy", "y/part-12.npy")
    assert refused(run(SHARDED), "'y/part-12.npy' would meet 'z/part-11.npy'")
    os.rename("y/part-12.npy", "y/part-11.npy")
    np.save("y/part-10", np.zeros((3, 6), int))
    assert refused(run(SHARDED), "'y/part-10.npy' has shape (3, 6)", "'w/part-10.npy'")
    os.remove("y/part-10.npy")
    assert refused(run(SHARDED), "2 shards that end with 'y/part-11.npy'")
    os.truncate("z/part-11.npy", 200)
    assert refused(run(SHARDED), "'z/part-11.npy' is truncated")
    np.save("w/part-3", np.zeros((2, 2, 8)))
    assert refused(run("w --logits"), "'w/part-3.npy' has 8 classes", "--classes 7")


def test_load(shards):
    z, *_ = shards
    assert [array.shape[:2] for array in fl.load("z")] == [*SHAPES.values()]
    found = fl.load(Path("z/part-2.npy"))
    assert_array_equal(found, z[0, :2, :9])
    assert not (found.flags.owndata or found.flags.writeable)
    np.savez("a:b", z=z, w=-z)
    assert_array_equal(fl.load("a:b.npz:w"), -z)
    assert len(fl.load("z/part-2.*")) == 1
    with pytest.raises(FileNotFoundError):
        fl.load("gone.npy")
    with pytest.raises(ValueError, match="pick one of"):
        fl.load("a:b.npz")


def test_pt(shards, figures, run):
    torch = pytest.importorskip("torch")
    z, w, y = map(torch.from_numpy, shards)
    torch.save(z.bfloat16().requires_grad_(), "z.pt")
    torch.save({"logits": w.mT.contiguous().mT, "labels": y, "step": 3}, "w.pt")
    found = figures(
        "w.pt:logits --logits --reference z.pt --labels w.pt:labels --ignore-index -100"
    )
    assert_summary(found, expected_summary(z.bfloat16().double().numpy(), *shards[1:]))
    if sys.platform == "linux":
        loaded = fl.load("w.pt:logits")
        assert "w.pt" in Path("/proc/self/maps").read_text()
        assert_array_equal(loaded, w)
    assert_array_equal(fl.load("z.pt").astype("f4"), z.bfloat16().float())
    torch.save({"logits": w, "trap": Trap()}, "trap.pt")
    assert refused(run("trap.pt --logits"), "'trap.pt'", "other objects than tensors")
    assert not Path("unpickled").exists()
    assert refused(run("w.pt --logits"), "pick one of 'logits', 'labels'")
    Path("cut.pt").write_bytes(Path("w.pt").read_bytes()[:-99])
    assert refused(run("cut.pt:logits --logits"), "'cut.pt:logits' is truncated")


def test_top_of_shards_serves_as_a_reference(shards, figures, monkeypatch):
    monkeypatch.setattr(predictions, "_BLOCK_ROWS", 4)
    z, w, y = shards
    assert main(["top", "z", "--logits", "-k", "3", "-o", "top.safetensors"]) == 0
    assert sorted(os.listdir()) == ["top.safetensors", "w", "y", "z"]
    assert os.stat("top.safetensors").st_mode == os.stat("w/README.md").st_mode
    found = figures(SHARDED.replace("z/part-*.npy", "top.safetensors") + " --shift")
    p, q = (special.softmax(x[:, :, :-1][y[:, :, 1:] >= 0], -1) for x in (z, w))
    order = np.argsort(-p)
    coarse = [np.add.reduceat(np.take_along_axis(x, order, -1), range(4), -1) for x in (p, q)]
    assert found["kl_mean"] == pytest.approx(special.rel_entr(*coarse).sum(-1).mean(), 1e-5)
    assert found["top_agreement"] == np.mean(p.argmax(-1) == q.argmax(-1))
    assert (found["kl_is_lower_bound"], "perplexity_p" in found) == (True, False)


def test_top_with_a_mask_and_its_refusals(shards, run, capsys):
    def top(arguments):
        return main(["top", "--logits", *arguments.split()]), *capsys.readouterr()

    z = shards[0][0].copy()
    z[1, 4:, 2], kept = np.nan, ~np.isnan(z[..., 0])
    kept[1, 4:] = False
    save_file({"z": z, "mask": kept}, "all.safetensors")
    whole = "all.safetensors:z -k 2 -o top.safetensors"
    assert top(whole + " --mask all.safetensors:mask") == (0, "", "")
    before = Path("top.safetensors").read_bytes()
    assert_array_equal(
        fl.load("top.safetensors").indices, np.where(kept[..., None], np.argsort(-z)[..., :2], -1)
    )
    assert refused(top(whole), "'all.safetensors:z'[1, 4, 2] is nan")
    assert refused(top(whole + " -k 8"), "only 7 classes")
    assert refused(top(whole + " -o all.safetensors"), "is an input")
    assert refused(top(whole + " -o top.npy"), "needs a .safetensors")
    assert Path("top.safetensors").read_bytes() == before
    assert refused(run("top.safetensors"), "only as a --reference")
    np.save("model", shards[1][0])
    assert refused(
        run("model.npy --logits --reference top.safetensors"), "[1, 4, :] lists no class", "--mask"
    )


def test_version_1_opens(figures, run):
    """The sample holds the top 2 of these counts, as two shards."""
    counts = np.array([[[1, 4, 2, 1], [0, 0, 8, 0]]]), np.array([[[5, 1, 0, 2]], [[2, 2, 2, 2]]])
    first, second = fl.load(SAMPLE)
    assert (first.indices.tolist(), second.indices.tolist()) == (
        [[[1, 2], [2, -1]]],
        [[[0, 3]], [[0, 1]]],
    )
    assert_allclose(np.exp(first.log_probabilities) * 8, [[[4, 2], [8, 0]]], 1e-6)
    assert_allclose(np.exp(second.log_probabilities) * 8, [[[5, 2]], [[2, 2]]], 1e-6)
    for number, part in enumerate(counts):
        np.save(f"counts-{number}", part)
    assert figures(f"counts-*.npy --probabilities --reference {SAMPLE}")["kl_max"] < 1e-12
    with safe_open(SAMPLE, "numpy") as file:
        metadata = file.metadata()
    for change, message in (
        ({"version": "2"}, "needs a later"),
        ({"shards": '[{"rows": [5]}]'}, "metadata"),
    ):
        save_file(load_file(SAMPLE), "other.safetensors", metadata | change)
        assert refused(
            run("w --logits --reference other.safetensors"), "'other.safetensors'", message
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_files(tmp_path):
    for number in range(6):  # Sparse files, which take no disk.
        np.lib.format.open_memmap(f"large-{number}.npy", "w+", np.float32, (4, 2000, 8000))
    code = f"""
        from fastloss.cli import main
        os.chdir({str(tmp_path)!r})
        for files in "large-0.npy", "large-*.npy":
            main(["top", files, "--logits", "-k", "500", "-o", "top.safetensors"])
            main(["eval", files, "--logits", "--reference", files, "--json"])
            print(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0])
    """
    few, many = map(int, processes.run(code).splitlines()[1::2])
    assert many - few < 50_000  # In kB. The files grow by 1,280,000, and the top file by 160,000.
