"""Pairs of products of one operand: their values, and which of them become one product."""

import numpy as np
import onnx
import onnxruntime
import pytest

from support.inference import parse_model, range_error, run_model

# The work that follows p and q, with the number of products on a CPU and on a GPU.
CASES = {
    "a gate": ("s = Sigmoid(p)  g = Mul(p, s)  h = Mul(g, q)  y = Gemm<transB=1>(h, a)", 3, 2),
    "keys and values": (
        "k = Add(p, bias)  v = Add(q, bias)  t = Transpose(k)  y = MatMul(t, v)",
        2,
        2,
    ),
    "two activations": ("r = Relu(p)  t = Tanh(q)  y = Concat<axis=0>(r, t)", 2, 2),
}


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_pairs(any_kernels, daemon, tmp_path, name):
    body, on_cpu, on_gpu = CASES[name]
    model = parse_model(
        f"g (float[20, 16] x) => (float[] y) {{ p = MatMul(x, a)  q = MatMul(x, b)  {body} }}"
    )
    weights = {"a": numbers(16, 24, seed=1), "b": numbers(16, 24, seed=2), "bias": numbers(24)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    feeds = {"x": numbers(20, 16)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert range_error(run_model(any_kernels, model, feeds)[0], expected) <= 1e-6

    onnx.save(model, tmp_path / "model.onnx")
    graph = any_kernels.cldctl("explain", tmp_path / "model.onnx", "--graph").stdout
    is_cpu = any_kernels is daemon and "gpu" not in daemon.cldctl("devices").stdout.split()
    assert graph.count("= matmul") == (on_cpu if is_cpu else on_gpu)
