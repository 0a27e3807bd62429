"""After a model's first result, a job of a new size waits for no compilation."""

import contextlib
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest

from support import Daemon, wait_until
from support.compiler import Compiler
from support.inference import parse_model, range_error, run_model
from support.named import numbers, with_file, with_weights

pytestmark = pytest.mark.usefixtures("needs_pocl")

NETWORK = """
    network (float[N, 4, H, W] x, float[8, 4, 3, 3] w) => (float[N, P, 8] y) {
        dense = Conv<pads=[1, 1, 1, 1]>(x, w)
        active = Relu(dense)
        means = GlobalAveragePool(active)
        scaled = Mul(active, means)
        shape = Constant<value_ints=[0, 8, -1]>()
        flat = Reshape(scaled, shape)
        rows = Transpose<perm=[0, 2, 1]>(flat)
        y = Softmax(rows)
    }"""
FIRST, OTHERS = (1, 6, 8), [(3, 5, 7), (1, 1, 1), (2, 37, 41)]


class Network:
    def __init__(self, folder, kernels):
        self.compiler = Compiler(folder / "compiler", as_nvidia=False)
        self.path = folder / "network.onnx"
        onnx.save(parse_model(NETWORK), self.path)
        self.daemon = Daemon(env=self.compiler.env, config=f"kernels = {kernels}\nmatmul = native")

    def check(self, size, *flags):
        random = np.random.default_rng(size)
        feeds = {
            "x": random.standard_normal((size[0], 4, *size[1:]), np.float32),
            "w": random.standard_normal((8, 4, 3, 3), np.float32) / 4,
        }
        (expected,) = onnxruntime.InferenceSession(self.path).run(None, feeds)
        assert range_error(run_model(self.daemon, self.path, feeds, *flags)[0], expected) < 1e-5

    def is_interpreted(self, size, *flags):
        shape = f"--shape=x={size[0]},4,{size[1]},{size[2]}"
        return "interpreter" in self.daemon.cldctl("profile", self.path, shape, *flags).stdout

    @contextlib.contextmanager
    def without_compiler(self):
        """No compilation can end meanwhile, so whatever waits for one never returns."""
        self.compiler.gate.touch()
        yield
        self.compiler.gate.unlink()

    def compilations(self):
        return self.daemon.status()["workers"][0]["compilations"]


@pytest.fixture(scope="module", params=["auto", "gpu"])
def network(request, tmp_path_factory):
    """It has given its first result, on a daemon whose cache was empty."""
    network = Network(tmp_path_factory.mktemp("network"), request.param)
    with network.daemon:
        network.check(FIRST)
        yield network


def test_new_sizes_run_while_no_compilation_can_end(network):
    assert not network.is_interpreted(FIRST)
    before = network.compilations()
    with network.without_compiler():
        for size in OTHERS:
            network.check(size)
        assert network.is_interpreted(OTHERS[0])
        assert network.compilations() == before

    wait_until(lambda: not network.is_interpreted(OTHERS[0]), "the size's own kernels")
    assert network.compilations() > before
    network.check(OTHERS[0])


def test_a_graph_of_one_operator_needs_no_compiler_for_a_first_packing(network):
    """A product of no depth packs nothing, and no other model has packed integers."""
    model = parse_model("""one (int32[N, K] a, int32[K, M] b) => (int32[N, M] y) {
        y = MatMul(a, b) }""")

    def check(rows, depth):
        a, b = np.arange(rows * depth, dtype="i").reshape(rows, depth), np.ones((depth, 5), "i")
        np.testing.assert_array_equal(run_model(network.daemon, model, {"a": a, "b": b})[0], a @ b)

    check(2, 0)
    with network.without_compiler():
        check(3, 4)


def test_a_warm_up_at_size_1_prepares_products_that_are_too_slow_to_interpret(network):
    model = parse_model("""layer (float[B, T, 2048] x, float[2048, 2048] w, float[2048] b)
        => (float[B, T, 2048] y) { p = MatMul(x, w)  y = Add(p, b) }""")
    weights = {"w": np.eye(2048, dtype="f"), "b": np.ones(2048, "f")}
    run_model(network.daemon, model, {"x": np.ones((1, 1, 2048), "f"), **weights})
    with tempfile.TemporaryDirectory() as folder, network.without_compiler():
        onnx.save(model, f"{folder}/layer.onnx")
        plan = network.daemon.cldctl("explain", f"{folder}/layer.onnx", "--shape=x=96,96,2048")
    assert "matmul" in plan.stdout


def test_a_deterministic_program_is_never_interpreted(network):
    network.check(FIRST, "--deterministic")
    assert not network.is_interpreted((4, 1, 1), "--deterministic")


def test_a_further_size_tells_apart_expressions_that_nearly_agree(daemon):
    """Its plan takes the text of each kernel from the first plan's, by the form of the work."""
    model = parse_model("""alike (float[N, N] x, float[N] v) => (float[] y) {
        a = Sub(x, v)  b = Sub(v, x)  c = Div(x, v)  t = Transpose(x)  d = Sub(t, v)
        half = Constant<value_float = 0.5>()  two = Constant<value_float = 2.0>()
        e = Sub(x, half)  f = Sub(x, two)
        y = Concat<axis = 0>(a, b, c, d, e, f) }""")
    for size in 4, 7:
        x, v = np.arange(size * size, dtype="f").reshape(size, -1), np.arange(size, dtype="f") + 1
        expected = np.concatenate([x - v, v - x, x / v, x.T - v, x - 0.5, x - 2])
        np.testing.assert_allclose(run_model(daemon, model, {"x": x, "v": v})[0], expected, 1e-6)


def test_a_new_length_has_no_position_embeddings_to_compute_beforehand(daemon):
    table, places = numbers(100, 8), np.arange(100)[::-1].copy()
    model = with_weights(
        """g (float[N, 8] x) => (float[N, 8] y) <int64[1] first = {0}> {
        n = Shape<end = 1>(x)  some = Slice(places, first, n)  rows = Gather(table, some)
        y = Add(x, rows) }""",
        table=table,
        places=places,
    )
    plan = with_file(daemon, "explain", model, "--shape=x=9,8", "--plan").stdout
    assert "Each job: 1 launch" in plan
    assert "on constants" not in plan
    x = numbers(9, 8, seed=1)
    np.testing.assert_array_equal(run_model(daemon, model, {"x": x})[0], x + table[places[:9]])


def test_a_small_graph_has_the_interpreter_by_its_first_result(start_daemon, tmp_path):
    compiler = Compiler(tmp_path / "compiler", as_nvidia=False)
    daemon = start_daemon(cache_dir=None, env=compiler.env)
    model = parse_model("g (float[N, 3] x) => (float[N, 3] y) { y = Softmax(x) }")
    for rows in 9, 1:
        (y,) = run_model(daemon, model, {"x": np.zeros((rows, 3), "f")})
        np.testing.assert_allclose(y, np.full((rows, 3), 1 / 3), 1e-6)
        compiler.gate.touch()
    compiler.gate.unlink()
