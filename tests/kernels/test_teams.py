"""Reductions along rows and down columns, which teams of a GPU's work-items share."""

import numpy as np
import pytest

from support.inference import parse_model, range_error, run_model

NORM = """norm (float[R, N] x, float[N] scale) => (float[R, N] y, float[R, 1] mean) {
              y = LayerNormalization(x, scale)
              axes = Constant<value_ints=[1]>()
              mean = ReduceMean(x, axes) }"""


# A row for each work-item, for a team, and for a work-group; and rows too long for registers.
@pytest.mark.parametrize("length", [8, 49, 96, 520, 4096, 1025, 4100])
def test_rows_of_any_length(gpu_kernels, length):
    random = np.random.default_rng(length)
    x, scale = random.normal(3, 1, (19, length)), random.normal(0, 1, length)
    feeds = {"x": x.astype(np.float32), "scale": scale.astype(np.float32)}
    y, mean = run_model(gpu_kernels, parse_model(NORM), feeds)
    centered = x - x.mean(1, keepdims=True)
    assert range_error(y, centered / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale) <= 1e-6
    assert range_error(mean, x.mean(1, keepdims=True)) <= 1e-6


@pytest.mark.parametrize("shape", [(3, 49, 20), (1, 700, 3), (2, 4099, 8)])
def test_columns_of_any_length(gpu_kernels, shape):
    model = parse_model("columns (float[B, N, C] x) => (float[] y) { y = Softmax<axis=1>(x) }")
    x = np.random.default_rng(shape).normal(0, 1, shape).astype(np.float32)
    (y,) = run_model(gpu_kernels, model, {"x": x})
    weights = np.exp(x.astype(float))
    assert range_error(y, weights / weights.sum(1, keepdims=True)) <= 1e-6


@pytest.mark.parametrize("axis", [1, 2])
def test_a_spare_team_fails_no_check_of_an_index(gpu_kernels, axis):
    model = parse_model(f"""largest (float[B, N, C] x) => (float[] y) {{
        at = ArgMax<axis={axis}>(x)  y = GatherElements<axis={axis}>(x, at) }}""")
    x = np.random.default_rng(0).normal(0, 1, (35, 32, 49)).astype(np.float32)
    (y,) = run_model(gpu_kernels, model, {"x": x})
    np.testing.assert_array_equal(y, x.max(axis, keepdims=True))
