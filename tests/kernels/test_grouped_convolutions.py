"""Grouped and depthwise convolutions, against NumPy in f64."""

import numpy as np
import pytest

from support.inference import parse_model, range_error, run_model
from support.references import convolved


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def model_of(kind, groups, stride, pads):
    return parse_model(f"""grouped ({kind}[] x, {kind}[] w) => ({kind}[] y) {{
        c = Conv<group={groups}, strides={[stride] * 2}, pads={pads}>(x, w)
        r = Relu(c)
        y = Transpose<perm=[0, 2, 3, 1]>(r) }}""")


CASES = {
    "depthwise in strips": ((3, 144, 9, 14), (144, 1, 7, 7), 1, [3, 3, 3, 3]),
    "depthwise with a stride": ((4, 40, 23, 21), (40, 1, 3, 3), 2, [0, 1, 1, 0]),
    "depthwise and small": ((1, 12, 3, 2), (12, 1, 2, 5), 1, [1, 2, 0, 2]),
    "narrow groups": ((2, 32, 19, 18), (32, 4, 3, 3), 1, [1, 1, 1, 1]),
    "narrow groups that shrink": ((2, 24, 7, 6), (12, 8, 3, 3), 2, [1, 1, 1, 1]),
    "wide groups": ((2, 72, 9, 7), (72, 24, 3, 3), 1, [1, 1, 1, 1]),
    "odd groups": ((2, 15, 5, 7), (21, 5, 1, 1), 1, [0, 0, 0, 0]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "tolerance"), [("float", 1e-6), ("float16", 1e-3)])
def test_values(any_kernels, case, kind, tolerance):
    image, filters, stride, pads = CASES[case]
    dtype = np.float32 if kind == "float" else np.float16
    x, w = numbers(*image).astype(dtype), numbers(*filters).astype(dtype)
    model = model_of(kind, image[1] // filters[1], stride, pads)
    (y,) = run_model(any_kernels, model, {"x": x, "w": w})
    expected = np.maximum(convolved(x, w, pads, stride), 0).transpose(0, 2, 3, 1)
    assert range_error(y, expected) <= tolerance


@pytest.mark.parametrize("case", ["narrow groups", "wide groups"])
def test_a_nan_stays_in_its_group(any_kernels, case):
    image, filters, stride, pads = CASES[case]
    x, w = numbers(*image), numbers(*filters)
    x[:, 0] = np.nan
    model = model_of("float", image[1] // filters[1], stride, pads)
    (y,) = run_model(any_kernels, model, {"x": x, "w": w})
    assert np.isnan(y[..., : filters[1]]).all() and not np.isnan(y[..., filters[1] :]).any()
