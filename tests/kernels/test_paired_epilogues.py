"""Gates and rotary embeddings, which a GPU computes in the epilogue of their projection."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.inference import parse_model, range_error, run_model

pytestmark = pytest.mark.usefixtures("needs_large_groups")

DEPTH, HEAD = 264, 32
# On tensor cores, these take different templates. Elsewhere only few rows are paired.
SIZES = [(np.float32, 1, 1), (np.float32, 2, 2), (np.float16, 1, 3), (np.float16, 2, 70)]


def numbers(kind, *shape, scale=1.0):
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(kind)


def weights(kind, **widths):
    every = numbers(kind, DEPTH, sum(widths.values()), scale=DEPTH**-0.5)
    return dict(zip(widths, np.split(every, np.cumsum([*widths.values()])[:-1], 1), strict=True))


def check(daemon, tmp_path, body, feeds, constants, expected):
    """Returns the text of the kernels."""

    def port(name, x):
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        return f"{onnx.TensorProto.DataType.Name(code).lower()}{list(x.shape)} {name}"

    kind = feeds["x"].dtype
    inputs = ", ".join(port(*each) for each in feeds.items())
    outputs = ", ".join(port(name, y.astype(kind)) for name, y in expected.items())
    model = parse_model(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset=23)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path := tmp_path / "model.onnx")
    for y, wanted in zip(run_model(daemon, path, feeds), expected.values(), strict=True):
        assert range_error(y, wanted) < 8 * np.finfo(kind).eps
    return daemon.cldctl("explain", path, "--kernels").stdout


@pytest.mark.parametrize(("kind", "batch", "tokens"), SIZES)
def test_a_gate(gpu_kernels, tmp_path, kind, batch, tokens):
    x, constants = numbers(kind, batch, tokens, DEPTH), weights(kind, v=72, w=72)
    constants |= dict(zip("bc", numbers(kind, 2, 72), strict=True))
    body = """p = MatMul(x, v)  gate = Add(p, b)  q = MatMul(x, w)  up = Add(q, c)
              s = Sigmoid(gate)  h = Mul(gate, s)  z = Mul(h, up)  y = Neg(z)"""
    gate, up = (x.astype(float) @ constants[w] + constants[b] for w, b in ["vb", "wc"])
    expected = {"y": -gate / (1 + np.exp(-gate)) * up}
    kernels = check(gpu_kernels, tmp_path, body, {"x": x}, constants, expected)
    assert "HALVED 1" in kernels or batch * tokens > 4


SPELLED_OUT = """
    {0}1 = Reshape({0}0, heads)  {0}2 = Transpose<perm=[0,2,1,3]>({0}1)
    {0}3, {0}4 = Split<axis=3, num_outputs=2>({0}2)  {0}5 = Neg({0}4)
    {0}6 = Concat<axis=3>({0}5, {0}3)
    {0}7 = Mul({0}2, cos{1})  {0}8 = Mul({0}6, sin)  {0} = Add({0}7, {0}8)"""
OPERATOR = """
    {0}1 = Reshape({0}0, heads)  {0}2 = Transpose<perm=[0,2,1,3]>({0}1)
    {0} = RotaryEmbedding({0}2, cos{1}, sin)"""


@pytest.mark.parametrize(
    ("form", "keys_differ", "kind", "batch", "tokens"),
    [
        *((SPELLED_OUT, False, *size) for size in SIZES),
        (SPELLED_OUT, True, *SIZES[1]),
        (OPERATOR, False, *SIZES[2]),
    ],
    ids=lambda value: {SPELLED_OUT: "spelled out", OPERATOR: "operator"}.get(value),
)
def test_a_rotary_embedding(gpu_kernels, tmp_path, form, keys_differ, kind, batch, tokens):
    x = numbers(kind, batch, tokens, DEPTH)
    constants = weights(kind, wq=3 * HEAD, wk=HEAD, wv=HEAD)
    cos, sin, cos2 = halves = numbers(kind, 3, batch, tokens, HEAD // 2, scale=0.5)
    tables = halves if form == OPERATOR else np.tile(halves, 2)[:, :, None]
    feeds = {"x": x} | dict(zip(["cos", "sin", "cos2"], tables, strict=True))
    body = "q0 = MatMul(x, wq)  k0 = MatMul(x, wk)  v0 = MatMul(x, wv)"
    body += form.format("q", "") + form.format("k", "2" * keys_differ)
    body += "\n v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)"
    body += "\n y = Concat<axis = 1>(q, k, v)"

    def rotated(name, cos):
        low, high = np.split(
            (x.astype(float) @ constants[name]).reshape(batch, tokens, -1, HEAD), 2, 3
        )
        c, s = cos[:, :, None], sin[:, :, None]
        return np.concatenate([low * c - high * s, high * c + low * s], 3)

    values = (x.astype(float) @ constants["wv"])[:, :, None]
    y = np.dstack([rotated("wq", cos), rotated("wk", cos2 if keys_differ else cos), values])
    constants["heads"] = [batch, tokens, -1, HEAD]
    kernels = check(gpu_kernels, tmp_path, body, feeds, constants, {"y": y.swapaxes(1, 2)})
    assert ("PAIRED 1" in kernels) != keys_differ or batch * tokens > 4


@pytest.mark.parametrize(("kind", "batch", "tokens"), SIZES[1:])
def test_a_projection_fills_a_cache(gpu_kernels, tmp_path, kind, batch, tokens):
    rows = batch * tokens
    x, cache, constants = numbers(kind, rows, DEPTH), numbers(kind, 99, 64), weights(kind, w=96)
    slots = np.random.default_rng(0).integers(-99, 99, (rows, 1))
    slots[0] = slots[-1]
    body = """p = MatMul(x, w)  rest, updates = Split<axis=1>(p, widths)
              y = ScatterND(cache, slots, updates)"""
    expected = cache.astype(float)
    for slot, row in zip(slots, x.astype(float) @ constants["w"], strict=True):
        expected[slot] = row[32:]
    feeds = {"x": x, "cache": cache, "slots": slots}
    kernels = check(
        gpu_kernels, tmp_path, body, feeds, constants | {"widths": [32, 64]}, {"y": expected}
    )
    assert "scatter_element(" in kernels or rows > 4
