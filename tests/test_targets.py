"""The machine code: vector instructions in the hot loops, and right results on other CPUs."""

import platform
import re

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc.wrappers import build_ufunc_wrapper

from bench import cases, catalogue
from bench.targets import TARGETS
from fastloss._codegen import abi, cache, kernel
from fastloss._codegen.abi import Operand, Spec
from fastloss._codegen.simd import lanes, target
from fastloss._codegen.simd.entry import Arrays
from fastloss.lang.distributions.forms import LABELS
from fastloss.losses.cross_entropy_terms import LabelCrossEntropy
from fastloss.losses.entropy import Entropy
from fastloss.losses.kl import KL

from . import processes

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
MATH_LIBRARY = re.compile(r"[$\s]_*(log|log2|log1p|exp|exp2|expm1|fma|sqrt|floor|rint|pow)f?\b")
PACKED, SCALAR = (re.compile(rf"\tv?(add|sub|mul|div|fn?m\w+){kind}[sd]\t") for kind in "ps")


def innermost_loops(assembly):
    """The text from a label to a conditional jump back to it, with no label between."""
    return [
        loop[0]
        for loop in re.finditer(r"^(\.LBB\w+):\n(\t.*\n)*?\t(j|b\.|cb|tb).*\1\n", assembly, re.M)
    ]


def is_vector_code(assembly, marker):
    hot = [loop for loop in innermost_loops(assembly) if marker in loop and PACKED.search(loop)]
    plain = not any(SCALAR.search(loop) or "call" in loop for loop in hot)
    return bool(hot) and plain and not MATH_LIBRARY.search(assembly)


def ufunc_loop(scalar):
    """Numba keeps no listing of a ufunc's loop, so build it again."""
    name = scalar.fndesc.llvm_func_name
    with global_compiler_lock:
        built = build_ufunc_wrapper(
            scalar.library, scalar.target_context, name, scalar.signature, False, scalar
        )
        built.library.finalize()
        return built.library.get_asm_str()


def inspect_every_function():
    for case in catalogue.every_function(4000):
        cases.ours(case, cases.make_inputs(case))()
    seen = 0
    for name, compiled in cache._loaded.items():
        if name.startswith("Spec"):
            listings, marker = compiled.inspect_asm().values(), "prefetch"
        elif name.startswith("ufunc"):
            listings, marker = list(map(ufunc_loop, compiled._dispatcher.overloads.values())), ""
        else:
            continue
        assert all(is_vector_code(listing, marker) for listing in listings), name
        seen += len(listings)
    print(seen)


def settings(name):
    if name == "avx2" and not target.has_fma():
        pytest.skip("this CPU has no AVX2")
    return TARGETS.get(name, {})


@x86
@pytest.mark.parametrize("name", ["host", *TARGETS])
@pytest.mark.exhaustive
def test_hot_loops_hold_vector_instructions_and_no_call(name, tmp_path):
    code = "from tests.test_targets import inspect_every_function; inspect_every_function()"
    assert int(processes.run(code, NUMBA_CACHE_DIR=tmp_path, **settings(name))) >= 25


@x86
def test_a_loop_around_the_scalar_log_fails_that_check():
    @numba.njit("f8(f8[::1])", fastmath=True)
    def entropy(p):
        total = 0.0
        for x in p:
            total -= x * np.log(x)
        return total

    (assembly,) = entropy.inspect_asm().values()
    assert MATH_LIBRARY.search(assembly)
    assert not is_vector_code(assembly, "")


@x86
@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    "tests",
    [
        "test_accuracy.py",
        "test_elementary.py test_known_values.py test_pointwise.py test_ufuncs.py",
        "test_inputs.py test_memory.py::test_nothing_is_touched_beyond_an_array",
        "test_top_k.py::test_top_k_in_any_dtype_order_and_layout test_top_k.py::test_gradients",
        "test_pairwise.py::test_clusters_and_duplicates test_pairwise.py::test_out "
        "test_pairwise.py::test_zeros_give_inf_only_where_it_is_due "
        "test_pairwise.py::test_nearest_of_inf_nan_and_negative_values "
        "test_sparse.py::test_pairwise_in_other_ways test_drift.py::test_quantile_bins",
    ],
    ids=["accuracy", "elements", "inputs", "scans", "jobs"],
)
@pytest.mark.exhaustive
def test_other_cpus_pass_the_accuracy_tests(name, tests):
    chosen = [f"tests/{test}" for test in tests.split()]
    options = "-q", "-x", "-p", "no:cacheprovider", "-k", "not (jax or torch or tensors or script)"
    output = processes.finish(
        processes.start("-m", "pytest", "--exhaustive", *options, *chosen, **settings(name)), 1800
    )
    assert " passed" in output


ARM_FORMULAS = {
    Entropy("probabilities"): ["p"],
    LabelCrossEntropy(): ["q", LABELS],
    KL("logits", "logits", True): ["p", "q"],
}


@pytest.mark.parametrize("formula", ARM_FORMULAS, ids=str)
@pytest.mark.parametrize("single", [True, False])
def test_kernels_compile_to_arm_vector_code(formula, single, monkeypatch):
    triple = "aarch64-unknown-linux-gnu"
    monkeypatch.setattr(target, "identity", lambda: (triple, "generic", "+neon"))
    inputs = [Operand(name, name in "pq") for name in [*ARM_FORMULAS[formula], "sample_weight"]]
    operands = (*inputs, Operand(abi.VALUE, False, True))
    parameters = (abi.FACTOR, "p tolerance", "ignore_index")
    spec = Spec(formula, single, operands, parameters)
    function = ir.Function(ir.Module(), ir.FunctionType(lanes.I64, [lanes.I64]), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    with lanes.tracing(builder):
        builder.ret(kernel._trace(spec, True, Arrays(lanes.Lanes(function.args[0]))).ir)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(features="+neon")
    module = llvm.parse_assembly(str(function.module))
    module.triple = triple
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    assembly = machine.emit_assembly(module)
    hot = [loop for loop in innermost_loops(assembly) if "prfm" in loop]
    assert any(re.search(rf"fmla\tv\d+\.{'4s' if single else '2d'}", loop) for loop in hot)
    assert not any("\tbl\t" in loop for loop in hot)
    assert not MATH_LIBRARY.search(assembly)
