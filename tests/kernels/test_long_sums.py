"""Sums and sequences that are too long for one work-group, against NumPy in f64."""

import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx.numpy_helper import from_array

from support.inference import assert_agrees, parse_model, range_error, run_model

DEEP_TOLERANCE = 2e-5


def positive(*shape):
    """Positive numbers, whose sums keep growing and so lose the most digits."""
    return np.random.default_rng(shape).random(shape, np.float32)


def run(daemon, body, *flags, result="float", **feeds):
    ports = ", ".join(
        f"{'int64' if x.dtype.kind == 'i' else 'float'}[] {n}" for n, x in feeds.items()
    )
    return run_model(
        daemon, parse_model(f"g ({ports}) => ({result}[] y) {{ {body} }}"), feeds, *flags
    )[0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4, 2**23), (2**23, 4)),
        ((1, 2**20 + 77), (2**20 + 77, 3)),
        ((20, 2**18 + 5), (2**18 + 5, 17)),
        ((3, 9, 70001), (3, 70001, 5)),
        ((2, 1, 9, 70001), (3, 70001, 1)),
    ],
    ids=str,
)
def test_deep_products_keep_their_digits(any_kernels, left, right):
    a, b = positive(*left), positive(*right)
    y = run(any_kernels, "y = MatMul(a, b)", a=a, b=b)
    np.testing.assert_allclose(y, a.astype(float) @ b, rtol=DEEP_TOLERANCE)


@pytest.mark.parametrize("batches", [1, 3])
def test_deep_products_in_f16(any_kernels, batches):
    a, b = positive(batches, 130, 70_008) - 0.5, positive(batches, 70_008, 72) - 0.5
    y = run(any_kernels, "y = MatMul(a, b)", "--precision=f16", a=a, b=b)
    assert range_error(y, a.astype(float) @ b) <= 1e-3


def test_a_dot_product_counts_past_the_last_digit_of_f32(any_kernels):
    body = "a = Expand(x, n)  b = Expand(z, n)  y = MatMul(a, b)"
    one = np.ones(1, np.float32)
    assert run(any_kernels, body, x=one, z=one, n=np.int64([2**25])) == 2**25


@pytest.mark.parametrize(
    ("image", "filters", "groups"),
    [((1, 5, 131, 133), (3, 5, 127, 129), 1), ((1, 4, 80, 75), (4, 1, 77, 71), 4)],
    ids=["dense", "depthwise"],
)
def test_deep_convolutions(any_kernels, image, filters, groups):
    x, w = positive(*image), positive(*filters)
    y = run(any_kernels, f"y = Conv<group = {groups}, pads = [1, 2, 0, 1]>(x, w)", x=x, w=w)
    padded = np.pad(x[0].astype(float), [(0, 0), (1, 0), (2, 1)])
    windows = sliding_window_view(padded, filters[2:], (1, 2))
    wanted = np.einsum("cyxij,fcij->fyx" if groups == 1 else "fyxij,fcij->fyx", windows, w)
    np.testing.assert_allclose(y[0], wanted, rtol=DEEP_TOLERANCE)


@pytest.mark.parametrize("keys", [60_000, 140_000])
def test_attention_over_many_keys(any_kernels, keys):
    q, k = positive(1, 20, 16), positive(1, keys, 16)
    body = "t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, k)"
    weights = np.exp(q[0].astype(float) @ k[0].T)
    wanted = weights / weights.sum(1, keepdims=True) @ k[0]
    np.testing.assert_allclose(run(any_kernels, body, q=q, k=k)[0], wanted, rtol=DEEP_TOLERANCE)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1_000_003,), [0]),
        ((3, 524_309), [1]),
        ((100_003, 7), [0]),
        ((211, 3, 1009), [0, 2]),
        ((4099, 2, 3, 5), [0, 2]),
        ((5003, 1, 2, 1, 2, 1, 3, 2), [0, 6]),
    ],
    ids=str,
)
def test_long_reductions_of_sizes_that_nothing_divides(any_kernels, shape, axes):
    x = positive(*shape) + 1
    body = """n = Neg(x)  s = ReduceSum(x, axes)  m = ReduceMax(n, axes)
              y = Concat<axis = 0>(s, m)"""
    sums, largest = np.split(run(any_kernels, body, x=x, axes=np.int64(axes)), 2)
    np.testing.assert_allclose(sums, x.sum(tuple(axes), float, keepdims=True), rtol=DEEP_TOLERANCE)
    np.testing.assert_array_equal(largest, (-x).max(tuple(axes), keepdims=True))


@pytest.mark.parametrize("length", [40_001, 70_001], ids=["in rounds", "in blocks"])
def test_long_running_sums(any_kernels, length):
    x = np.random.default_rng(0).integers(-9, 9, (2, length, 3))
    y = run(any_kernels, "y = CumSum(x, axis)", result="int64", x=x, axis=np.array(1))
    np.testing.assert_array_equal(y, x.cumsum(1))


def test_a_running_sum_keeps_its_digits(any_kernels):
    x = positive(2**22)
    y = run(any_kernels, "y = CumSum(x, axis)", x=x, axis=np.array(0))
    assert range_error(y, x.cumsum(dtype=float)) < DEEP_TOLERANCE


def test_scattered_updates_go_on_from_round_to_round(any_kernels):
    at = np.random.default_rng(0).integers(0, 5, 70_001)
    body = 'y = ScatterElements<reduction = "add">(x, at, at)'
    y = run(any_kernels, body, result="int64", x=np.arange(5), at=at)
    np.testing.assert_array_equal(y, np.arange(5) * (1 + np.bincount(at)))


@pytest.mark.parametrize("count", [30, 100_003])
def test_the_last_of_the_updates_to_one_place_wins(any_kernels, count):
    at = np.random.default_rng(0).integers(0, 1 + count // 10, (2, count))
    x, updates = np.full((2, 2 + count // 10), -1), np.arange(2 * count).reshape(2, count)
    body = "y = ScatterElements<axis = 1>(x, at, updates)"
    y = run(any_kernels, body, result="int64", x=x, at=at, updates=updates)
    np.maximum.at(x, (np.arange(2)[:, None], at), updates)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("count", [30, 5003])
def test_updates_are_scattered_into_constants_too(any_kernels, count):
    at = np.random.default_rng(0).integers(0, 1 + count // 10, (2, count))
    x, updates = np.full((2, 5000), -1), np.arange(2 * count).reshape(2, count)
    body = "c = ScatterElements<axis = 1>(x, at, updates)  y = Add(c, one)"
    model = parse_model(f"g (int64[1] one) => (int64[] y) {{ {body} }}")
    for name, array in {"x": x, "at": at, "updates": updates}.items():
        model.graph.initializer.append(from_array(array, name))
    (y,) = run_model(any_kernels, model, {"one": np.array([1])})
    np.maximum.at(x, (np.arange(2)[:, None], at), updates)
    np.testing.assert_array_equal(y, x + 1)


@pytest.mark.parametrize("most", [300, 5000])
def test_boxes_are_suppressed_from_round_to_round(any_kernels, most):
    corners = 20 * positive(2, 1500, 2)
    feeds = {
        "boxes": np.concatenate([corners, corners + 1 + positive(1, 1500, 2)], 2),
        "scores": positive(2, 2, 1500),
        "most": np.int64([most]),
        "overlap": np.float32([0.4]),
    }
    model = parse_model(
        """g (float[] boxes, float[] scores, int64[1] most, float[1] overlap) => (int64[] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap) }"""
    )
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_agrees(run_model(any_kernels, model, feeds)[0], wanted)
