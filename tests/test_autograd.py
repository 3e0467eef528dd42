"""Losses of tensors that torch's autograd records, eagerly and under torch.compile."""

import gc
import tracemalloc
import weakref
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastloss as fl
from bench.table import TABLE
from fastloss import Logits as L

from . import oracle, processes
from .test_cotangents import roots
from .test_table import draw

torch = pytest.importorskip("torch")
F, close = torch.nn.functional, torch.testing.assert_close
gradcheck = partial(torch.autograd.gradcheck, check_batched_grad=False)
LABELS = torch.tensor([2, 0, -100, 1])
pytestmark = pytest.mark.filterwarnings("ignore:::torch")  # Its compiler warns about its own code.


@fl.lang.pointwise
def cauchy(target, prediction, *, c=1.0):
    return fl.lang.log1p(((prediction - target) / c) ** 2)


@fl.lang.rowwise
def chi_square(p, q):
    return fl.lang.sum((p.prob - q.prob) ** 2 / q.prob)


@pytest.fixture
def pair(rng):
    return [torch.tensor(x, requires_grad=True) for x in rng.standard_normal((2, 4, 3))]


def top_of(z):
    logarithms, indices = z.detach().log_softmax(-1).topk(2)
    return fl.TopK(indices, logarithms)


MEAN, FIXED = {"reduction": "mean"}, torch.arange(12.0).double().reshape(4, 3).sin()
CALLS = {
    "labels": lambda a, b: fl.cross_entropy(
        LABELS, L(a), ignore_index=-100, class_weight=[1, 2, 3], label_smoothing=0.1, **MEAN
    ),
    "names": lambda a, b: fl.brier_score(["x", "z", "x", "y"], L(a), classes=["x", "y", "z"]),
    "perplexity": lambda a, b: fl.perplexity(LABELS, L(a), ignore_index=-100),
    "keepdims": lambda a, b: fl.kl_divergence(L(a, 2.0), L(b, 2.0), axis=0, keepdims=True),
    "broadcast": lambda a, b: fl.js_divergence(L(a[0]), L(b), reduction="sum", keepdims=True),
    "groups": lambda a, b: fl.entropy(L(a), groups=LABELS.clamp(0, 1), **MEAN),
    "top k": lambda a, b: fl.kl_divergence(top_of(FIXED), L(b)),
    "softmax": lambda a, b: fl.softmax(a, axis=0),
    "log_softmax": lambda a, b: fl.log_softmax(L(a.T, 0.5), axis=None),
    "logsumexp": lambda a, b: fl.logsumexp(a, axis=(0, 1), b=FIXED.abs()),
    "axis": lambda a, b: fl.l2_loss(a, b, axis=0, sample_weight=FIXED.abs(), **MEAN),
    "scalar": lambda a, b: fl.binary_cross_entropy(1, L(a), gamma=2.0),
    "risk": lambda a, b: fl.structural_risk(fl.l2_loss, FIXED, a, b, l1=0.5, l2=2.0),
    "grid": lambda a, b: fl.continuous_kl(a.exp(), b.exp(), [0, 1, 3], normalize=True),
    "information": lambda a, b: fl.self_information(a.sigmoid(), base=2),
    "own pointwise": lambda a, b: cauchy(a, b, c=0.5),
    "own rowwise": lambda a, b: chi_square(a.softmax(-1), L(b), **MEAN),
    "own per class": lambda a, b: roots(L(a)),
}


@pytest.mark.parametrize("name", TABLE)
def test_gradcheck_of_the_table(name, rng):
    arrays = draw(name, rng, (2, 3))
    arrays[0] = arrays[0].clip(0.1, 0.9) if TABLE[name].operands[0] == "bits" else arrays[0]
    free = [kind != "signs" for kind in TABLE[name].operands]
    given = [torch.tensor(x, requires_grad=own) for x, own in zip(arrays, free, strict=True)]
    assert_allclose(oracle.function(name)(*given).detach(), oracle.with_numpy(name, *arrays), 1e-10)
    assert gradcheck(oracle.function(name), given, eps=1e-7)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.exhaustive(keep=6)
def test_gradcheck_and_compile(call, pair, rng):
    eager = CALLS[call]
    assert gradcheck(eager, pair)
    compiled = torch.compile(eager, fullgraph=True, backend="aot_eager")
    expected, found = eager(*pair), compiled(*pair)
    close(found, expected, rtol=1e-12, atol=0)
    seeds = torch.tensor(rng.normal(size=expected.shape))
    close(*(torch.autograd.grad(x, pair, seeds, materialize_grads=True) for x in (found, expected)))
    with torch.no_grad():
        plain = compiled(*pair)
        assert isinstance(plain, np.ndarray | np.float64)
        assert_allclose(plain, eager(*pair), 1e-12, strict=True)


@pytest.mark.parametrize("call", sorted(CALLS.keys() - {"risk"}))
@pytest.mark.exhaustive(keep=3)
def test_the_compiler_is_told_the_true_shape_and_type(call, pair):
    def backend(graph, _):
        def run(*given):
            interpreter = torch.fx.Interpreter(graph, garbage_collect_values=False)
            result = interpreter.run(*given)
            for node in graph.graph.nodes:
                if "fastloss" in str(node.target):
                    told, true = node.meta["example_value"], interpreter.env[node]
                    seen.append((told.dtype, told.ndim) == (true.dtype, true.ndim))
                    seen.append(call == "groups" or told.shape == true.shape)
            return result

        return run

    torch.compiler.reset()
    seen, narrow = [], [x.detach().float().requires_grad_() for x in pair]
    torch.compile(CALLS[call], fullgraph=True, backend=backend)(*narrow)
    assert seen == [True, True]


def test_both_terms_of_a_distillation_loss(pair):
    teacher, student = pair

    def loss(kl):
        return F.cross_entropy(student, LABELS) + kl

    ours = loss(fl.kl_divergence(L(teacher, 2), L(student, 2), **MEAN))
    p, q = (F.log_softmax(z / 2, -1) for z in pair)
    theirs = loss(F.kl_div(q, p, reduction="batchmean", log_target=True))
    close(torch.autograd.grad(ours, pair), torch.autograd.grad(theirs, pair))


@pytest.mark.parametrize("stored", ["bfloat16", "float16"])
def test_shifted_halves_are_not_copied(stored, rng):
    z = torch.tensor(rng.standard_normal((2, 33, 30_000))).to(getattr(torch, stored))
    z, labels = z.requires_grad_(), torch.tensor(rng.integers(30_000, size=(2, 33)))

    def forward():
        return fl.cross_entropy(labels[:, 1:], L(z[:, :-1]), **MEAN) * 1024

    torch.autograd.grad(forward(), z)
    kept = []
    tracemalloc.start()  # It sees the arrays that fastloss makes, and not torch's own.
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        loss = forward()
    between = tracemalloc.get_traced_memory()[1]
    (grad,) = torch.autograd.grad(loss, z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert between < z.nbytes / 20
    assert z.nbytes / 2 < peak < z.nbytes * 1.1
    assert {x.data_ptr() for x in kept if x.numel() > 100} == {z.data_ptr()}
    assert (loss.dtype, grad.dtype) == (torch.float32, z.dtype)
    exact = z.detach().double().requires_grad_()
    (F.cross_entropy(exact[:, :-1].mT, labels[:, 1:]) * 1024).backward()
    close(grad.double(), exact.grad, rtol=4e-3, atol=1e-7)


def test_types_of_results(pair):
    z = pair[0].float()
    assert fl.cross_entropy(np.zeros(4), L(z), **MEAN).dtype == torch.float32  # Labels don't count.
    assert fl.l2_loss(np.zeros((4, 3)), z, **MEAN).dtype == torch.float64
    assert fl.l2_loss(0.5, z, sample_weight=FIXED.abs()).dtype == torch.float32
    assert type(fl.entropy(L(z.detach()))) is np.ndarray
    with torch.no_grad():
        assert type(fl.entropy(L(pair[0]), **MEAN)) is np.float64
    assert type(fl.value_and_grad(fl.entropy, L(z))[0]) is np.ndarray
    assert type(fl.compare(top_of(z), L(z)).kl) is type(fl.compare(L(z), L(z)).kl) is np.ndarray
    assert fl.Accumulator(fl.entropy).update(L(z)).count == 4


def test_inputs_that_change_before_backward(pair):
    for changed in range(3):
        given = [x * 1 for x in pair] + [torch.ones(4)]
        loss = fl.kl_divergence(L(given[0].detach()), L(given[1]), sample_weight=given[2], **MEAN)
        given[changed].detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    labels, z = np.array([0, 1, 2, 0]), pair[0]
    loss = fl.cross_entropy(labels, L(z), **MEAN)
    expected = F.cross_entropy(z, torch.tensor(labels))
    loss += fl.cross_entropy(np.broadcast_to(labels, 4), L(z), **MEAN)
    labels[:] = 1
    close(torch.autograd.grad(loss, z), torch.autograd.grad(2 * expected, z))


def test_a_finished_loss_holds_no_input(pair):
    z = pair[0] * 2
    loss, watched = fl.kl_divergence(top_of(z), L(z), **MEAN), weakref.ref(z)
    loss.backward()
    del z
    gc.collect()
    assert watched() is None


def test_lists_and_the_tensors_of_inference_mode(pair):
    with torch.inference_mode():
        teacher = pair[0] * 1
    z = pair[1]
    (expected,) = torch.autograd.grad(F.cross_entropy(z, pair[0].detach().softmax(-1)), z)
    for given in z, list(z), z.unbind():
        close(torch.autograd.grad(fl.kl_divergence(L(teacher), L(given), **MEAN), z)[0], expected)
    assert fl.logsumexp([np.zeros(3), z[0]]).requires_grad
    assert fl.l1_loss([1e9 + 1, 0], [1e9 + 1, z[0, 0]]).tolist() == [0, abs(z[0, 0].item())]
    with pytest.raises(ValueError, match="not a rectangular array"):
        fl.penalty([z, z[0]], l2=1)
    with pytest.raises(ValueError, match="steps or the sequences first"):
        fl.cross_entropy([[0, 1], [1, 0]], L(z.split(2)))


def test_other_derivatives_are_right_or_raise(pair):
    def loss(z):
        return fl.logsumexp(z).sum()

    z = pair[0]
    close(torch.func.grad(loss)(z.detach()), z.softmax(-1))
    (grad,) = torch.autograd.grad(loss(z), z, create_graph=True)
    with pytest.raises(NotImplementedError, match="grad_and_hessian"):
        (grad.square().sum() + z.sum()).backward()
    with pytest.raises(NotImplementedError, match="grad_and_hessian"):
        torch.autograd.functional.hessian(loss, z)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="reverse mode"):
        loss(forward.make_dual(z.detach(), torch.ones_like(z)))


def test_nothing_that_requires_grad_becomes_a_constant(pair):
    z, fixed = pair[0], L(FIXED)
    positive, listed = z.abs(), fl.TopK(top_of(z).indices, z[:, :2].log_softmax(-1))
    for call, message in (
        (lambda: fl.entropy(fixed, sample_weight=positive[:, 0]), "sample_weight.detach"),
        (lambda: fl.cross_entropy(LABELS % 3, fixed, class_weight=positive[0]), "class_weight req"),
        (lambda: fl.binary_cross_entropy(1, fixed, pos_weight=positive), "pos_weight requires"),
        (lambda: fl.logsumexp(FIXED, b=positive, axis=None), "b requires grad"),
        (lambda: fl.continuous_kl([1, 1, 1], [1, 1, 1], positive[0].cumsum(0)), "x requires grad"),
        (lambda: fl.kl_divergence(listed, fixed), "log_probabilities.detach"),
        (lambda: fl.top_k(L(z), 2), "top_k has no gradient"),
        (lambda: L(FIXED, positive[0, 0]), r"Logits\(z / temperature\)"),
        (lambda: fl.huber_loss(0, z, delta=positive[0, 0]), "delta.detach"),
        (lambda: fl.entropy(L(pd.Series(list(z)))), "stack or detach"),
        (lambda: fl.softmax(z, out=torch.empty(4, 3)), "out cannot receive"),
        (lambda: fl.l2_loss(da.zeros((4, 3)), z), "Dask array"),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match=r"p\[2\] is -100"):
        fl.cross_entropy(LABELS, L(z))


def test_a_compiled_function_follows_its_loss_and_its_numbers(pair):
    graphs = []

    def call(loss, z, temperature):
        return loss(L(FIXED[: len(z)], temperature), L(z, temperature), **MEAN)

    compiled = torch.compile(call, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    for loss in fl.kl_divergence, fl.js_divergence:
        for step in range(12):
            given = loss, pair[0][: 2 + step % 3].clone(), 2 + step / 10
            close(compiled(*given), call(*given), rtol=1e-12, atol=0)
    assert len(graphs) <= 4
    with pytest.raises(ValueError, match=r"q\[0, 0\] is nan"):
        compiled(fl.kl_divergence, pair[0] * np.nan, 2.5)


def test_what_a_graph_cannot_take_runs_outside_it(pair):
    labels = pd.Series([0, 1, 2, 0])
    compiled = torch.compile(lambda z: fl.cross_entropy(labels, L(z), **MEAN) * 2, backend="eager")
    close(compiled(pair[0]), F.cross_entropy(pair[0], torch.tensor([0, 1, 2, 0])) * 2)

    def reports(z):
        total = fl.Accumulator(fl.compare).update(fl.top_k(L(FIXED), 2), L(z))
        return total, fl.compare(L(FIXED), L(z)).kl, fl.value_and_grad(fl.entropy, L(z))[1]

    graphs = []
    found = torch.compile(reports, backend=lambda g, _: graphs.append(g) or g)(pair[0])
    assert (graphs, found[0].count) == ([], 4)


def test_python_numbers_may_change_under_compile(pair):
    def call(target, delta):
        return fl.huber_loss(target, pair[0], delta=delta)

    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for step in 1, 2, 3:
        expected = F.huber_loss(pair[0], FIXED * 0 + step / 2, reduction="none", delta=step)
        close(compiled(step / 2, step), expected)

    def weighed(weights):
        return fl.cross_entropy(LABELS, L(pair[0]), ignore_index=-100, class_weight=weights)

    compiled = torch.compile(weighed, fullgraph=True, backend="aot_eager")
    for weights in [1, 2.0, 3], [2, 0.5, 1]:
        expected = F.cross_entropy(
            pair[0], LABELS, torch.tensor(weights).double(), reduction="none"
        )
        close(compiled(weights), expected)


@pytest.mark.exhaustive
def test_the_default_compiler_where_fastloss_is_imported_first():
    code = """
        assert not {"torch", "sklearn", "lightgbm", "xgboost"} & sys.modules.keys()
        import warnings, logging, torch
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        def loss(t, z):
            p, q = fl.Logits(t[:, :-1]), fl.Logits(z.tanh()[:, 1:])
            return fl.kl_divergence(p, q, reduction="mean")
        torch.manual_seed(0)
        t, z = torch.randn(2, 3, 5, 7).unbind()
        z.requires_grad_()
        both = loss, torch.compile(loss, fullgraph=True)
        torch.testing.assert_close(*(torch.autograd.grad(f(t, z), z) for f in both))
        print("equal")
    """
    assert processes.run(code) == "equal"


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("held", [lambda z: z, list])
def test_a_loss_inside_a_checkpoint(reentrant, held, rng):
    from torch.utils.checkpoint import checkpoint

    z, labels = torch.tensor(rng.normal(size=(3, 4)), requires_grad=True), torch.tensor([0, 3, 1])

    def loss(z):
        return fl.cross_entropy(labels, fl.Logits(held(z * 2)), reduction="mean")

    (expected,) = torch.autograd.grad(torch.nn.functional.cross_entropy(z * 2, labels), z)
    (checkpoint(loss, z, use_reentrant=reentrant) + 0 * z.sum()).backward()
    torch.testing.assert_close(z.grad, expected)
    with torch.no_grad():
        assert type(loss(z)) is np.float64
