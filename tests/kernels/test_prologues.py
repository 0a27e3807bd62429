"""Products of one row that compute the row themselves."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.inference import parse_model, range_error, run_model

NORM = "n = RMSNormalization(x, scale)  a = Cast<to = {to}>(n)"
GATE = """g, u = Split<axis = 1, num_outputs = 2>(x)  s = Sigmoid(g)  h = Mul(s, u)
    a = Cast<to = {to}>(h)"""


def row_of(body, x, scale):
    if body == NORM:
        return x / np.sqrt((x * x).mean() + 1e-5) * scale
    gate, up = np.split(x, 2, axis=1)
    return up / (1 + np.exp(-gate))


@pytest.mark.parametrize(
    ("body", "dtype", "depth", "is_read_again"),
    [
        (NORM, np.float16, 1160, False),
        (NORM, np.float32, 260, False),
        (GATE, np.float16, 2056, False),
        (GATE, np.float32, 260, True),
    ],
    ids=["norm in f16", "norm", "gate in f16", "gate that is read again"],
)
@pytest.mark.usefixtures("needs_large_groups")
def test_two_products_share_a_row(gpu_kernels, tmp_path, body, dtype, depth, is_read_again):
    random = np.random.default_rng(depth)
    x = random.normal(size=(1, depth if body == NORM else 2 * depth)).astype(np.float32)
    constants = {name: random.normal(size=(depth, 24)).astype(dtype) for name in "vw"}
    constants["scale"] = random.normal(size=depth).astype(np.float32)
    model = parse_model(
        f"""g (float[] x) => (float[] y) {{
            {body.format(to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))}
            p = MatMul(a, v)  q = MatMul(a, w)
            all = Concat<axis = 1>(p, q {", a" * is_read_again})  y = Cast<to = 1>(all)
        }}"""
    )
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path := tmp_path / "model.onnx")

    row = row_of(body, x.astype(np.float64), constants["scale"])
    expected = np.hstack([row @ constants["v"], row @ constants["w"], *[row] * is_read_again])
    (y,) = run_model(gpu_kernels, path, {"x": x})
    assert range_error(y, expected) < 4 * np.finfo(dtype).eps
    shape = f"x=1,{x.size}"
    kernels = gpu_kernels.cldctl("explain", path, "--shape", shape, "--kernels").stdout
    assert ("void prologue(" in kernels) != is_read_again
