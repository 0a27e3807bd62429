"""A product in f32 is as accurate as a plain loop, whatever its instructions and its numbers."""

import numpy as np
import pytest
from onnx import numpy_helper

from support.inference import parse_model, run_model

ROWS, COLUMNS = 150, 70


def normal(a, b, _):
    return a, b


def positive(a, b, _):
    return abs(a), abs(b)


def tiny_left(a, b, _):
    return a * 1e-39, b * 1e30


def tiny_right(a, b, _):
    return a * 1e30, b * 1e-39


def tiny_sums(a, b, _):
    return a * 1e-20, b * 1e-20


def huge_left(a, b, _):
    return a * 5e37, b * 1e-30


def huge_right(a, b, _):
    return a * 1e-30, b * 5e37


def huge_sums(a, b, _):
    return a * 1e18, b * 1e18


def opposite_scales(a, b, random):
    scales = 10 ** random.uniform(-32, 32, len(b))
    return a * scales, b / scales[:, None]


def selection(a, b, random):
    return a * 10 ** random.uniform(-44, 28, a.shape), np.eye(*b.shape)


def not_finite(a, b, _):
    a[3, 5], a[9, 0], a[9, 7], a[140, 2] = np.inf, np.inf, -np.inf, np.nan
    b[5, 1], b[5, 2], b[6, 66], b[1, 4] = 0, -np.inf, np.nan, np.inf
    return a, b


def plain_product(a, b):
    sums = np.zeros((len(a), b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        sums += np.outer(column, row)
    return sums


@pytest.mark.parametrize("depth", [24, 1100])
@pytest.mark.parametrize(
    "change",
    [
        *(normal, positive, tiny_left, tiny_right, tiny_sums, huge_left, huge_right, huge_sums),
        *(opposite_scales, selection, not_finite),
    ],
)
@np.errstate(all="ignore")
def test_error_is_no_worse_than_a_plain_loops(daemon, change, depth):
    random = np.random.default_rng(depth)
    pair = random.normal(size=(ROWS, depth)), random.normal(size=(depth, COLUMNS))
    a, b = (x.astype(np.float32) for x in change(*pair, random))
    model = parse_model("g (float[M, K] a) => (float[M, N] y) { y = MatMul(a, b) }")
    model.graph.initializer.append(numpy_helper.from_array(b, "b"))
    (y,) = run_model(daemon, model, {"a": a}, "--matmul", "native")

    exact = plain_product(a.astype(float), b.astype(float))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    magnitude = plain_product(abs(a).astype(float), abs(b).astype(float))[finite] + 1e-300

    def error(actual):
        return np.linalg.norm((actual - exact)[finite] / magnitude)

    # Two plain loops that round differently come within a percent or two of each other.
    assert error(y) <= 1.05 * error(plain_product(a, b))
