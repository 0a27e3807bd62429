"""A model's first result waits for the interpreter, and not for each of the model's kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

from support import wait_until
from support.compiler import Compiler
from support.inference import parse_model, range_error, run_model

pytestmark = pytest.mark.usefixtures("needs_pocl")

FUNCTIONS = ["Abs", "Neg", "Relu", "Sin", "Cos", "Erf", "Sigmoid", "Softsign", "HardSigmoid"]
# Each layer is a product with an epilogue of its own, and so needs a kernel of its own.
LAYERS = "".join(
    f"p{i} = MatMul(x{i}, x0) f{i} = {name}(p{i}) t{i} = Tanh(f{i}) x{i + 1} = Mul(x0, t{i}) "
    for i, name in enumerate(FUNCTIONS)
)
LAST = f"x{len(FUNCTIONS)}"
FEEDS = {"x0": np.random.default_rng(0).standard_normal((16, 16), np.float32) / 2}
STAGES = 20
IN_THE_INTERPRETER = "apply_formula"


@pytest.fixture
def compiler(tmp_path):
    return Compiler(tmp_path / "compiler", as_nvidia=False)


@pytest.fixture
def cold(start_daemon, compiler):
    return start_daemon(cache_dir=None, env=compiler.env)


@pytest.fixture
def model(tmp_path):
    graph = f"g (float[16, 16] x0) => (float[16, 16] {LAST}) {{ {LAYERS} }}"
    onnx.save(parse_model(graph), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def check(daemon, model):
    (expected,) = onnxruntime.InferenceSession(model).run(None, FEEDS)
    assert range_error(run_model(daemon, model, FEEDS)[0], expected) < 1e-5


def is_interpreted(daemon, model):
    return "interpreter" in daemon.cldctl("profile", model).stdout


def worker(daemon):
    return daemon.status()["workers"][0]


def test_the_first_result_comes_before_the_kernels_and_they_follow_unasked(cold, compiler, model):
    compiler.gate.write_text("A product on a CPU")
    check(cold, model)
    assert worker(cold)["provisional"] == 1

    compiler.gate.unlink()
    wait_until(lambda: not worker(cold)["provisional"], "the final plan")
    assert worker(cold)["compilations"] > len(FUNCTIONS)
    assert not is_interpreted(cold, model)
    check(cold, model)


def test_the_operators_of_a_branch_make_a_graph_large_too(cold, compiler, tmp_path):
    graph = f"""g (float[16, 16] x0) => (float[16, 16] y) <bool yes = {{1}}> {{
        y = If<then_branch = a () => (float[16, 16] {LAST}) {{ {LAYERS} }},
            else_branch = b () => (float[16, 16] n) {{ n = Neg(x0) }}>(yes) }}"""
    onnx.save(parse_model(graph), path := tmp_path / "branches.onnx")
    compiler.gate.write_text("A product on a CPU")
    check(cold, path)
    assert worker(cold)["provisional"] == 1
    compiler.gate.unlink()


def test_every_stage_of_a_first_job_gets_its_final_plan(cold):
    """Each NonZero ends a stage, and the interpreter is at hand from a model of open size."""
    run_model(cold, parse_model("g (float[N, M] x0) => (float[N, M] y) { y = Neg(x0) }"), FEEDS)
    stages = "".join(f"n{i} = NonZero(y{i}) y{i + 1} = Squeeze(n{i}) " for i in range(STAGES))
    staged = parse_model(f"g (int64[64] y0) => (int64[N] y{STAGES}) {{ {stages} }}")
    (y,) = run_model(cold, staged, {"y0": np.arange(64)})
    np.testing.assert_array_equal(y, np.arange(64 - STAGES // 2))  # Every other stage drops a 0.
    wait_until(lambda: not worker(cold)["provisional"], "the final plans")

    plans = worker(cold)["plans"]
    run_model(cold, staged, {"y0": np.arange(64)})
    assert (worker(cold)["provisional"], worker(cold)["plans"]) == (0, plans)


def test_a_benchmark_times_the_models_own_kernels(cold, compiler, model):
    compiler.gate.write_text(IN_THE_INTERPRETER)
    cold.cldctl("bench", model, "--seconds", "0.01")
    assert not is_interpreted(cold, model)


def test_a_compiler_that_dies_of_the_interpreter_fails_no_job(cold, compiler, model):
    compiler.fatal.write_text(IN_THE_INTERPRETER)
    check(cold, model)
    assert not is_interpreted(cold, model)
