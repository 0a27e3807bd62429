"""Quantised models keep their 8 bits in few launches, and agree with their formulas in NumPy."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.inference import range_error, run_model
from support.named import (
    array_of,
    as_one_batch,
    numbers,
    open_name,
    publish,
    run_of,
    with_file,
    with_weights,
)
from support.wire import Connection


def codes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-128, 128, shape, np.int8)


def scales(count, seed=0):
    return (2 + numbers(count, seed=seed)) / 1000


def launches(daemon, model):
    """The kind of each launch of a job, with any template for int8 products as int8."""
    plan = with_file(daemon, "explain", model, "--plan").stdout
    return re.findall(r"^ +\d+  (\w+)", plan[plan.index("Each job") :], re.MULTILINE)


def rounded(x, scale, zero_point, low=-128, high=127):
    """What is left of x once it is quantised and dequantised."""
    return (np.clip(np.rint(x / scale) + zero_point, low, high) - zero_point) * scale


def rounded_dynamically(x):
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = (high - low) / np.float32(255)
    return rounded(x, scale, np.rint(-low / scale), 0, 255).astype(float)


WEIGHTS = [(codes(48, 32, seed=i), scales(32, i), numbers(32, seed=i)) for i in range(3)]
PROJECTIONS = with_weights(
    """g (float[n, 9, 48] x) => (float[] y) {
        t = Transpose<perm = [1, 0, 2]>(x)  a = Add(t, t)  q, s, z = DynamicQuantizeLinear(a)"""
    + "".join(
        f"""  i{i} = MatMulInteger(q, w{i}, z, zeros)  f{i} = Cast<to = 1>(i{i})
              k{i} = Mul(s, s{i})  m{i} = Mul(f{i}, k{i})  p{i} = Add(b{i}, m{i})"""
        for i in range(3)
    )
    + "  gated = Mul(p0, p1)  y = Sub(gated, p2) }",
    zeros=np.zeros(32, np.int8),
    **{f"{name}{i}": x for i in range(3) for name, x in zip("wsb", WEIGHTS[i], strict=True)},
)


def projected(x):
    a = rounded_dynamically(2 * x.transpose(1, 0, 2))
    first, second, third = (a @ w * scale + bias for w, scale, bias in WEIGHTS)
    return first * second - third


def test_dynamic_quantisation(any_kernels):
    x = numbers(1, 9, 48) + np.float32(0.3)
    assert range_error(run_model(any_kernels, PROJECTIONS, {"x": x})[0], projected(x)) < 1e-6


def test_a_range_and_three_projections_take_one_launch_each(daemon):
    assert launches(daemon, PROJECTIONS) == ["map", "map", "map", "int8", "map"]


def test_each_job_of_a_batch_has_its_own_range(start_daemon):
    daemon = start_daemon(config="interpreter = never")
    publish(daemon, "projections", PROJECTIONS)
    xs = [numbers(1, 9, 48, seed=i) * 10**i + np.float32(i) for i in range(3)]
    with Connection(daemon.socket) as client:
        open_name(client, 1, "projections")
        done = as_one_batch([(client, run_of(x=x)) for x in xs])
    for job, x in zip(done, xs, strict=True):
        assert range_error(array_of(job), projected(x)) < 1e-6


@pytest.mark.parametrize("extreme", [-7, 7, 0, np.nan])
def test_a_range_holds_zero_and_the_last_element(daemon, extreme):
    model = with_weights("g (float[n] x) => (float[] y) { q, y, z = DynamicQuantizeLinear(x) }")
    x = np.linspace(0.5, 1, 30001, dtype=np.float32) * np.float32(extreme)
    (scale,) = run_model(daemon, model, {"x": x})
    np.testing.assert_allclose(scale, abs(extreme) / 255 or 1, 1e-6)


def test_a_residual_block_in_qdq_form(any_kernels):
    steps = {"x": (2.0**-7, 3), "c": (2.0**-5, -128), "d": (2.0**-6, 0), "p": (2.0**-5, -128)}
    filters = {"w": codes(16, 16, 3, 3), "v": codes(16, 16, 1, 1)}

    def requantized(x, result):
        return f"""q{x} = QuantizeLinear({x}, s{x}, z{x})
                   {result} = DequantizeLinear(q{x}, s{x}, z{x})  """

    model = with_weights(
        f"""g (float[2, 16, 8, 8] x) => (float[] y) {{
            fw = DequantizeLinear<axis = 0>(w, s)  fv = DequantizeLinear<axis = 0>(v, s)
            {requantized("x", "a")}  d = Conv(a, fv)  {requantized("d", "shortcut")}
            e = Conv<pads = [1, 1, 1, 1]>(a, fw, b)  c = Add(e, shortcut)  {requantized("c", "r")}
            p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(r)
            {requantized("p", "y")} }}""",
        s=scales(16),
        b=numbers(16),
        **filters,
        **{f"s{x}": np.float32(scale) for x, (scale, _) in steps.items()},
        **{f"z{x}": np.int8(zero_point) for x, (_, zero_point) in steps.items()},
    )

    def windows(x, side):
        padded = np.pad(x, [(0, 0), (0, 0), (side // 2,) * 2, (side // 2,) * 2])
        return sliding_window_view(padded, (side, side), (2, 3))

    def convolved(x, w):
        return np.einsum("ncyxij,fcij,f->nfyx", windows(x, w.shape[-1]), w, scales(16))

    x = numbers(2, 16, 8, 8)
    a = rounded(x.astype(float), *steps["x"])
    shortcut = rounded(convolved(a, filters["v"]), *steps["d"])
    sums = convolved(a, filters["w"]) + numbers(16)[:, None, None] + shortcut
    expected = windows(rounded(sums, *steps["c"]), 3).max((4, 5))
    np.testing.assert_array_equal(run_model(any_kernels, model, {"x": x})[0], expected)
    assert {"int8", "matmul"} & set(launches(any_kernels, model)) == {"int8"}


def test_quantising_divides_exactly(daemon):
    """Multiplying by the scale's reciprocal alone would round many of these the other way."""
    scale = np.float32(0.0377)
    halves = (np.arange(-140, 140, dtype=np.float32) + np.float32(0.5)) * scale
    odd = np.array([np.inf, -np.inf, 3e38, -3e38, 1e-44, np.nan], np.float32)
    x = np.concatenate([halves, np.nextafter(halves, 9), np.nextafter(halves, -9), odd])
    text = "g (float[n] x) => (int8[] y) { y = QuantizeLinear(x, s, z) }"
    (y,) = run_model(daemon, with_weights(text, s=scale, z=np.int8(3)), {"x": x})
    with np.errstate(over="ignore"):
        expected = np.nan_to_num(np.clip(np.rint(x / scale) + 3, -128, 127), nan=-128)
    np.testing.assert_array_equal(y, expected)


def test_coarse_codes_are_the_nearest_ones(gpu_kernels):
    """Under the precision f16, where only the halves may go either way."""
    scale = np.float32(0.0377)
    steps = np.arange(-140, 140, dtype=np.float32)
    odd = np.array([np.inf, -np.inf, 3e38, np.nan], np.float32)
    x = np.concatenate([(steps + 0.499) * scale, (steps - 0.499) * scale, odd], dtype=np.float32)
    text = "g (float[n] x) => (int8[] y) { y = QuantizeLinear(x, s, z) }"
    model = with_weights(text, s=scale, z=np.int8(3))
    (y,) = run_model(gpu_kernels, model, {"x": x}, "--precision", "f16")
    expected = np.clip(steps + 3, -128, 127)
    np.testing.assert_array_equal(y, [*expected, *expected, 127, -128, 127, -128])


def test_attention_finds_the_range_of_its_result(daemon):
    model = with_weights(
        """g (float[2, 9, 16] x) => (float[] y) {
            t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  p = Softmax(s)  a = MatMul(p, x)
            tokens = Transpose<perm = [1, 0, 2]>(a)  q, y, z = DynamicQuantizeLinear(tokens) }"""
    )
    x = numbers(2, 9, 16)
    weights = np.exp(x @ x.transpose(0, 2, 1))
    (scale,) = run_model(daemon, model, {"x": x})
    np.testing.assert_allclose(scale, np.ptp(weights / weights.sum(2)[..., None] @ x) / 255, 1e-5)
