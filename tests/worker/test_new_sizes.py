"""After a model's first result, a job of a new size waits for no compilation."""

import numpy as np
import onnx
import onnxruntime
import pytest

from support import Daemon, wait_until
from support.compiler import Compiler
from support.inference import parse_model, range_error, run_model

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

    def compilations(self):
        return self.daemon.status()["workers"][0]["compilations"]


@pytest.fixture(scope="module", params=["auto", "gpu"])
def network(request, tmp_path_factory):
    """It has given its first result, on a daemon whose cache was empty."""
    network = Network(tmp_path_factory.mktemp("network"), request.param)
    with network.daemon:
        network.check(FIRST)
        wait_until(lambda: "the interpreter is ready" in network.daemon.log, "the interpreter")
        yield network


def test_new_sizes_run_while_no_compilation_can_end(network):
    assert not network.is_interpreted(FIRST)
    before = network.compilations()
    network.compiler.gate.touch()
    for size in OTHERS:
        network.check(size)
    assert network.is_interpreted(OTHERS[0])
    assert network.compilations() == before

    network.compiler.gate.unlink()
    wait_until(lambda: not network.is_interpreted(OTHERS[0]), "the size's own kernels")
    assert network.compilations() > before
    network.check(OTHERS[0])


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
