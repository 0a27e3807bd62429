"""Products and convolutions of 8-bit integers, in each form of quantised model, against NumPy."""

import numpy as np
import pytest

from support.inference import model_of, run_model
from support.references import convolved

U8, I8 = np.uint8, np.int8


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.004, shape).astype(np.float32)


def run(daemon, body, feeds, **constants):
    return run_model(daemon, model_of(body, feeds, **constants), feeds)[0]


def centered(x, zero_point):
    return x.astype(np.int64) - zero_point


@pytest.mark.parametrize(
    ("left", "right", "a_shape", "b_shape"),
    [(U8, I8, (70, 336), (336, 76)), (I8, U8, (2, 5, 37), (2, 37, 19))],
)
def test_sums_are_exact(any_kernels, left, right, a_shape, b_shape):
    feeds = {"a": codes(left, *a_shape), "b": codes(right, *b_shape)}
    feeds |= {"za": codes(left, *a_shape[:-1], 1), "zb": codes(right, b_shape[-1])}
    expected = centered(feeds["a"], feeds["za"]) @ centered(feeds["b"], feeds["zb"])
    np.testing.assert_array_equal(
        run(any_kernels, "y = MatMulInteger(a, b, za, zb)", feeds), expected
    )


@pytest.mark.parametrize("depth", [4096, 40000])
def test_extreme_codes_do_not_saturate(any_kernels, depth):
    a, b = np.full((8, depth), 255, U8), np.tile(np.array([-128, 127], I8), (depth, 8))
    y = run(any_kernels, "y = MatMulInteger(a, b)", {"a": a}, b=b)
    np.testing.assert_array_equal(y, centered(a, 0) @ b)


@pytest.mark.parametrize(
    ("left", "right", "channels", "groups", "is_fed"),
    [
        (I8, I8, 48, 1, False),
        (U8, U8, 3, 1, True),
        (I8, I8, 3, 1, False),
        (U8, U8, 8, 8, False),
        (I8, U8, 12, 2, True),
    ],
    ids=["known zero point", "zero point from the job", "photo", "depthwise", "groups"],
)
def test_padding_stands_for_zero(any_kernels, left, right, channels, groups, is_fed):
    x, w = codes(left, 2, channels, 9, 8), codes(right, 8, channels // groups, 3, 3)
    zeros = {"zx": np.array(np.iinfo(left).min + 5, left), "zw": codes(right, 8) * (right is U8)}
    feeds, constants = ({"x": x} | zeros, {}) if is_fed else ({"x": x}, zeros)
    body = f"y = ConvInteger<pads=[1, 1, 1, 1], strides=[2, 2], group={groups}>(x, w, zx, zw)"
    weights = centered(w, zeros["zw"][:, None, None, None])
    expected = convolved(centered(x, zeros["zx"]), weights, stride=2)
    np.testing.assert_array_equal(run(any_kernels, body, feeds, w=w, **constants), expected)
