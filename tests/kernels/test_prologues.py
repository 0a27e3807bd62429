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


def layer_norm(x, gain):
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5) * gain


F16 = ("--precision=f16", "--matmul=native")
OF_MANY_ROWS = {
    "norm": ("a = LayerNormalization(x, gain)", layer_norm),
    "pointwise": ("m = Mul(x, gain)  a = Relu(m)", lambda x, gain: np.maximum(x * gain, 0)),
}


@pytest.mark.parametrize(
    ("work", "shape", "columns", "template"),
    [
        ("norm", (2, 37, 200), 52, "sliced"),
        ("norm", (1, 197, 392), 1300, "sliced"),
        ("pointwise", (3, 11, 1096), 30, "sliced"),
        ("pointwise", (3, 40001, 40), 24, "thin"),
        ("pointwise", (3, 5001, 424), 120, "wgmma"),
        ("pointwise", (1, 6000, 904), 120, "wgmma"),
    ],
)
def test_tensor_cores_compute_many_rows(nvidia, tmp_path, work, shape, columns, template):
    body, formula = OF_MANY_ROWS[work]
    random = np.random.default_rng(columns)
    x = random.normal(1, size=shape).astype(np.float32)
    constants = {
        "gain": random.normal(size=shape[-1]),
        "w": random.normal(size=(shape[-1], columns)),
    }
    model = parse_model(f"g (float[] x) => (float[] y) {{ {body}  y = MatMul(a, w) }}")
    model.graph.initializer.extend(
        numpy_helper.from_array(v.astype(np.float32), k) for k, v in constants.items()
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    given = f"--shape=x={','.join(map(str, shape))}"
    plan = nvidia.cldctl("explain", path, given, "--plan", *F16).stdout
    if f"matmul {template}" not in plan:
        pytest.skip("the device has no such template")
    assert "Each job: 1 launches" in plan
    (y,) = run_model(nvidia, path, {"x": x}, *F16)
    assert range_error(y, formula(x.astype(float), constants["gain"]) @ constants["w"]) < 5e-4
