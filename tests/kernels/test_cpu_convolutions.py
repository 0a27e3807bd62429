"""A CPU's dense convolutions, direct and by Winograd's method, against NumPy in f64."""

import numpy as np
import onnx
import pytest

from support import preloading
from support.inference import parse_model, range_error, run_model
from support.references import convolved

NATIVE_VECTOR_WIDTH_FLOAT = 0x103A


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model_of(w, pads=(1, 1, 1, 1), stride=1, dilation=1, then="Identity"):
    model = parse_model(f"""g (float[] x) => (float[] y) {{
        c = Conv<pads={list(pads)}, strides={[stride] * 2}, dilations={[dilation] * 2}>(x, w)
        a = {then}(c)
        y = Transpose<perm=[0, 2, 3, 1]>(a) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return model


def run(daemon, x, w, **options):
    return run_model(daemon, model_of(w, **options), {"x": x})[0].transpose(0, 3, 1, 2)


WINOGRAD = {
    "odd sizes in several images": ((3, 16, 7, 9), (24, 16, 3, 3), {}),
    "several blocks and groups": ((1, 32, 22, 20), (80, 32, 3, 3), {}),
    "uneven padding": ((1, 16, 6, 9), (16, 16, 3, 3), {"pads": (0, 3, 2, 0)}),
    "the most channels": ((1, 512, 10, 10), (17, 512, 3, 3), {}),
}
DIRECT = {
    "a photo": ((2, 3, 31, 45), (40, 3, 7, 7), {"pads": (3, 3, 3, 3), "stride": 2}),
    "dilated": ((1, 16, 9, 20), (16, 16, 3, 2), {"pads": (2, 0, 1, 1), "dilation": 2}),
    "narrower than a tile": ((5, 6, 8, 3), (8, 6, 2, 2), {"pads": (0, 0, 0, 0)}),
    "too deep to list": ((1, 120, 5, 12), (20, 120, 3, 3), {}),
}
CASES = WINOGRAD | DIRECT


@pytest.mark.parametrize("case", CASES)
def test_values(daemon, case):
    image, filters, options = CASES[case]
    x, w = numbers(*image), numbers(*filters)
    assert range_error(run(daemon, x, w, **options), convolved(x, w, **options)) <= 1e-6


@pytest.mark.parametrize("case", CASES)
def test_which_kernel_runs(daemon, needs_pocl, tmp_path, case):
    image, filters, options = CASES[case]
    onnx.save(model_of(numbers(*filters), **options), tmp_path / "model.onnx")
    shape = "x=" + ",".join(map(str, image))
    plan = daemon.cldctl("explain", tmp_path / "model.onnx", "--shape", shape, "--plan").stdout
    assert ("winograd cpu" in plan) == (case in WINOGRAD)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_slow_epilogue_on_paired_vectors(daemon, stride):
    x, w = numbers(1, 16, 9, 11), numbers(32, 16, 3, 3) / 12
    expected = np.tanh(convolved(x, w, stride=stride))
    assert range_error(run(daemon, x, w, stride=stride, then="Tanh"), expected) <= 1e-6


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_widths_of_vector(start_daemon, needs_pocl, tmp_path, lanes):
    (tmp_path / f"p{NATIVE_VECTOR_WIDTH_FLOAT}").write_bytes(lanes.to_bytes(4, "little"))
    env = {**preloading("disguise"), "CLD_DISGUISES": str(tmp_path)}
    daemon = start_daemon(env=env, config="interpreter = never")
    for case in ["several blocks and groups", "a photo"]:
        test_values(daemon, case)
    assert "self-test" not in daemon.log


@pytest.mark.parametrize("channels", [16, 256])
def test_winograd_is_as_accurate_as_the_direct_sum(daemon, channels):
    """Pixels as they leave a ReLU. One more channel, of zeros, keeps Winograd's kernel away."""
    x, w = np.maximum(numbers(1, channels, 12, 12), 0), numbers(32, channels, 3, 3)
    wider = [np.pad(array, [(0, 0), (0, 1), (0, 0), (0, 0)]) for array in (x, w)]
    winograd, direct = (np.std(run(daemon, *pair) - convolved(x, w)) for pair in [(x, w), wider])
    assert winograd <= 1.1 * direct


def test_extreme_pixels_reach_only_their_own_windows(daemon):
    x, w = numbers(1, 16, 12, 12), numbers(16, 16, 3, 3) / 16
    x[0, 0, 1, 2], x[0, 3, 4, 9], x[0, 5, 9, 1], x[0, 7, 5, 5] = np.inf, -np.inf, np.nan, 1e30
    x[0, 2, 9, 8:10] = 3e38  # Their sum overflows, and no result does.
    with np.errstate(invalid="ignore"):
        expected = convolved(x, w)
    y, finite = run(daemon, x, w), np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    largest = convolved(abs(np.nan_to_num(x)), abs(w).max((2, 3), keepdims=True) + 0 * w)
    assert np.all(abs(y[finite] - expected[finite]) <= 1e-6 * largest[finite])
