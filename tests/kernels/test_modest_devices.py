"""What a device can do that lacks f64, as Intel's Xe and Arc do, and allows small buffers only."""

import math

import numpy as np
import onnx
import pytest

from support import Daemon, preloading
from support.inference import RefusedError, parse_model, run_model

EXTENSIONS, MAX_ALLOCATION = 0x1030, 0x1010


@pytest.fixture(scope="module")
def modest(kernel_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("disguises")
    (folder / f"p{EXTENSIONS}").write_bytes(b"\0")
    (folder / f"p{MAX_ALLOCATION}").write_bytes((1 << 23).to_bytes(8, "little"))
    env = {**preloading("disguise"), "CLD_DISGUISES": str(folder)}
    with Daemon(env=env, cache_dir=kernel_cache) as started:
        if "cl_khr_fp64" in started.cldctl("devices", "--all").stdout:
            pytest.skip("this device has f64, and cannot be disguised")
        yield started


def hard_to_round():
    """Numbers on, beside and half-way between those of f32, over and beyond its whole range."""
    generator = np.random.default_rng(0)
    ends = [0, 1, 2, 0x7FFFFF, 0x800000, 0x7F7FFFFE, 0x7F7FFFFF]
    codes = np.concatenate([ends, generator.integers(0x7F7FFFFF, size=500), np.arange(40) << 18])
    low = codes.astype(np.uint32).view(np.float32).astype(np.float64)
    middle = low + np.ldexp(1.0, np.maximum(codes >> 23, 1) - 151)
    others = [5e-324, 1e-300, 1e-50, 1e39, 1e308, np.inf]
    sizes = np.concatenate(
        [low, middle, np.nextafter(middle, 0), np.nextafter(middle, 1e99), others]
    )
    return np.concatenate([sizes, -sizes, [np.nan, np.nan]])


@pytest.mark.parametrize("is_constant", [False, True])
def test_f64_that_is_only_cast_to_f32_rounds_as_ieee_says(modest, is_constant):
    x = hard_to_round().reshape(2, -1)
    ports = "" if is_constant else "double[] x"
    model = parse_model(f"g ({ports}) => (float[] y) {{ t = Transpose(x) y = Cast<to=1>(t) }}")
    if is_constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, "x"))
    (y,) = run_model(modest, model, {} if is_constant else {"x": x})
    with np.errstate(over="ignore"):
        expected = x.T.astype(np.float32)
    np.testing.assert_array_equal(y.view(np.uint32), expected.view(np.uint32))


def test_arithmetic_in_f64_is_refused(modest):
    model = parse_model("g (double[] x) => (float[] y) { t = Exp(x) y = Cast<to=1>(t) }")
    with pytest.raises(RefusedError, match="f64 needs the extension cl_khr_fp64"):
        run_model(modest, model, {"x": np.ones(3)})


def test_the_norm_of_integers_is_exact(modest):
    roots = [0, 1, 2, 3, 4095, 4097, 2**24 + 1, 2**31 - 1, 4_000_000_001]
    x = np.array([[-root, other] for root in roots for other in [0, 1, math.isqrt(2 * root) + 1]])
    model = parse_model(
        "g (int64[] x) => (int64[] y) { a = Constant<value_ints=[1]>() y = ReduceL2(x, a) }"
    )
    (y,) = run_model(modest, model, {"x": x})
    assert y.ravel().tolist() == [math.isqrt(a * a + b * b) for a, b in x.tolist()]
    (y,) = run_model(modest, model, {"x": np.array([[3 << 40, 4 << 40]])})
    assert y.item() == 5 << 40


def test_scratch_can_exceed_one_allocation(modest, needs_pocl):
    """Three products of 5 MiB each are alive at once, and an allocation holds 8."""
    model = parse_model("""g (float[] x, float[] u, float[] v, float[] w) => (float[] y) {
        a = MatMul(x, u)
        b = MatMul(x, v)
        c = MatMul(x, w)
        t = Transpose(a)
        p = MatMul(t, b)
        q = MatMul(c, p)
        y = MatMul(t, q)
    }""")
    generator = np.random.default_rng(0)
    x, (u, v, w) = generator.random((40_000, 2), "f"), generator.random((3, 2, 32), "f")
    (y,) = run_model(modest, model, {"x": x, "u": u, "v": v, "w": w})
    a, b, c = (x.astype(float) @ weights for weights in (u, v, w))
    np.testing.assert_allclose(y, a.T @ (c @ (a.T @ b)), rtol=1e-5)
