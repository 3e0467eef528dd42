"""Arrays as pipelines hand them over: any dtype, layout and library."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L

from . import oracle, processes, rows

BFLOAT16 = ml_dtypes.bfloat16


def _unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


# Each gives an equal array in another layout.
LAYOUTS = {
    "Fortran": np.asfortranarray,
    "classes first": lambda a: np.moveaxis(np.moveaxis(a, -1, 1).copy(), 1, -1),
    "shifted": lambda a: np.concatenate([a, a[:, :1]], 1)[:, :-1],
    "padded": lambda a: np.concatenate([a[..., :1], a], -1)[..., 1:],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "rows reversed": lambda a: a[:, ::-1].copy()[:, ::-1],
    "every other": lambda a: a.repeat(2, -1)[..., ::2],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": _unaligned,
    "read-only": _read_only,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stored", ["f2", "f4", "f8"])
def test_layouts(layout, stored, rng):
    tolerance = 1e-11 if stored == "f8" else 1e-5
    for shape in (3, 70, 2), (2, 131, 3), (3, 67, 9), (2, 65, 300), (2, 3, 2100):
        z, w = (rng.standard_normal((2, *shape)) * 2).astype(stored)
        labels = rng.integers(shape[-1], size=shape[:-1])
        log_p, log_q = (special.log_softmax(x.astype(float), -1) for x in (z, w))
        moved, moved_labels = LAYOUTS[layout](w), LAYOUTS[layout](labels)
        kl = (np.exp(log_p) * (log_p - log_q)).sum(-1)
        assert_allclose(fl.kl_divergence(L(z), L(moved)), kl, tolerance, 1e-14)
        assert_allclose(fl.kl_divergence(L(LAYOUTS[layout](z)), L(moved)), kl, tolerance, 1e-14)
        value, slopes = fl.value_and_grad(fl.cross_entropy, moved_labels, L(moved))
        assert_allclose(value, -np.take_along_axis(log_q, labels[..., None], -1)[..., 0], tolerance)
        assert_allclose(slopes, np.exp(log_q) - np.eye(shape[-1])[labels], tolerance, 1e-15)
        assert_allclose(fl.l1_loss(z, moved), abs(z.astype(float) - w), 1e-7)
        assert_array_equal(moved, w)


def test_zero_strides(rng):
    p = rows.softmax(rng.standard_normal((90, 250)))
    repeated, uniform = np.broadcast_to(p[0], p.shape), np.broadcast_to(1 / 250, p.shape)
    for q in repeated, uniform:
        assert_allclose(fl.kl_divergence(p, q), special.rel_entr(p, q).sum(-1), 1e-11, 1e-15)


@pytest.mark.parametrize(
    "types",
    [("f2", "f2"), (BFLOAT16, BFLOAT16), ("f4", BFLOAT16), ("f2", "f8"), ("f8", "f4")],
    ids=str,
)
@pytest.mark.parametrize("classes", [3, 20, 700])
@pytest.mark.quick
def test_half_and_mixed_types(types, classes, rng):
    pair = rows.hard_logits(rng, classes)
    pair[pair < -6e4] = -np.inf
    for form, values in (L, pair), (np.asarray, rows.softmax(pair)):
        given = [form(side.astype(dtype)) for side, dtype in zip(values, types, strict=True)]
        for name in "cross_entropy", "kl_divergence", "js_divergence":
            results = getattr(fl, name)(*given)
            assert results.dtype == ("f8" if "f8" in types else "f4")
            oracle.assert_accurate(results, oracle.measures(name, *given), name)


@pytest.mark.parametrize("half", [np.float16, BFLOAT16])
@pytest.mark.quick
def test_every_half_is_widened_and_rounded_exactly(half, rng):
    values = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(invalid="ignore"):
        wide = abs(values.astype(np.float32))
    assert_array_equal(fl.l1_loss(values, 0, errors="nan"), wide)
    finite = np.unique(wide[np.isfinite(wide)])
    ties = finite[:-1] + np.diff(finite) / 2
    tricky = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    tricky = np.append(tricky, np.float32([np.inf, 65520, 3.4e38]))
    with np.errstate(over="ignore"):
        expected = tricky.astype(half)
    found = fl.l1_loss(tricky, 0, out=np.empty(len(tricky), half))
    assert_array_equal(found.view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize(
    "stored", ["?", "i1", "u1", "i2", "u2", ">i4", "u4", "i8", "u8", "f2", "f4"]
)
@pytest.mark.quick
def test_labels_of_any_type(stored):
    assert_allclose(
        fl.cross_entropy(np.array([1, 0], stored), [[0.75, 0.25]] * 2, base=2), [2, 0.415037499279]
    )


@pytest.mark.parametrize("stored", [np.longdouble, object, ml_dtypes.float8_e4m3fn])
def test_rare_types(stored):
    for _ in range(2):
        assert fl.entropy(np.array([0.5, 0.25, 0.25]).astype(stored), base=2) == pytest.approx(1.5)


@pytest.mark.quick
def test_containers(tmp_path):
    p = np.array([[0.5, 0.5], [1.0, 0.0]])
    np.save(tmp_path / "p.npy", p)
    mapped, frame = np.load(tmp_path / "p.npy", "r"), pd.DataFrame(p)
    for given in mapped, frame, frame.astype("Float64"), p.tolist(), np.ma.array(p), memoryview(p):
        assert_allclose(fl.entropy(given, base=2), [1, 0], strict=False)
    for labels in pd.Series([1, 0]), pd.Series([1, 0], dtype="Int64"), range(1, -1, -1):
        assert_allclose(fl.cross_entropy(labels, frame, base=2), [1, 0])


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
def test_torch(stored, rng):
    torch = pytest.importorskip("torch")
    z = torch.tensor(rng.standard_normal((2, 9, 300))).to(getattr(torch, stored)).requires_grad_()
    labels, exact = torch.tensor(rng.integers(300, size=(2, 9))), z.detach().double()
    expected = torch.nn.functional.cross_entropy(exact.requires_grad_()[:, :-1].mT, labels[:, 1:])
    expected.backward()
    out = torch.empty(2, 8, 300, dtype=z.dtype)
    given = labels[:, 1:], L(z[:, :-1])
    value, slopes = fl.value_and_grad(fl.cross_entropy, *given, reduction="mean", out=out)
    assert slopes is out
    assert_allclose(value, expected.item(), 1e-6)
    assert_allclose(out.double().numpy(), exact.grad[:, :-1].numpy(), 5e-3, 1e-7)
    with pytest.raises(ValueError, match=r"p\[1\] is nan"):
        fl.entropy(L(torch.tensor([0, np.nan], dtype=z.dtype)))


def test_tensors_that_need_a_conversion():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"p\.cpu\(\)"):
        fl.entropy(torch.empty(2, device="meta"))
    with pytest.raises(TypeError, match=r"p\.to_dense\(\)"):
        fl.entropy(torch.eye(2).to_sparse())


def test_jax():
    pytest.importorskip("jax")  # Run apart, since JAX warns at every later fork.
    code = """
        import jax.numpy as jnp
        z = jnp.zeros((2, 4), jnp.bfloat16)
        print(fl.cross_entropy(jnp.arange(2), fl.Logits(z), base=2), fl.entropy(z + 0.25, base=2))
    """
    assert processes.run(code, JAX_PLATFORMS="cpu") == "[2. 2.] [2. 2.]"


def test_no_optional_library_is_imported():
    code = """
        fl.entropy([0.5, 0.5])
        print(*{"torch", "jax", "pandas", "dask", "ml_dtypes", "matplotlib"} & set(sys.modules))
    """
    assert processes.run(code) == ""
