"""Convolution, attention and merged projections on each family of kernels, against ONNX Runtime."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest

from support.inference import BFLOAT16, model_of, range_error, run_model


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def assert_agrees_in_both_precisions(daemon, model, feeds):
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for precision, tolerance in [("f32", 1e-5), ("f16", 3e-3)]:
        (y,) = run_model(daemon, model, feeds, "--precision", precision)
        assert range_error(y, expected) <= tolerance, precision


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 3, 21, 18), (16, 3, 7, 7), "pads=[3, 3, 3, 3], strides=[2, 2]"),
        ((1, 72, 9, 11), (40, 72, 3, 3), "pads=[1, 1, 1, 1]"),
        ((3, 12, 10, 9), (20, 12, 2, 3), "pads=[0, 4, 1, 2], dilations=[3, 2], strides=[1, 3]"),
        ((2, 16, 8, 8), (24, 16, 1, 1), "strides=[2, 2]"),
        ((2, 1, 5, 6), (7, 1, 5, 1), "pads=[0, 0, 0, 0]"),
        ((4, 10, 33), (8, 10, 3), "pads=[1, 1]"),
        ((2, 24, 9, 8), (24, 1, 3, 3), "group=24, pads=[1, 1, 1, 1], strides=[2, 1]"),
        ((1, 19, 7, 12), (19, 1, 2, 5), "group=19, pads=[0, 3, 2, 1], dilations=[3, 2]"),
        ((2, 6, 11), (6, 1, 1), "group=6"),
        ((2, 3, 17, 24), (16, 3, 8, 8), "strides=[8, 8]"),
    ],
)
def test_convolution(any_kernels, image, filters, attributes):
    feeds = {"x": numbers(*image)}
    body = f"z = Conv<{attributes}>(x, w, b)  y = Relu(z)"
    model = model_of(body, feeds, w=numbers(*filters), b=numbers(filters[0]))
    assert_agrees_in_both_precisions(any_kernels, model, feeds)


RESIDUAL = """
    a = Conv<pads=[1, 1, 1, 1]>(x, first)  r = Relu(a)
    p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(r)
    b = Conv(p, narrow)  s = Relu(b)
    c = Conv<pads=[1, 1, 1, 1]>(s, wide)  t = Add(c, p)  u = Relu(t)
    y = GlobalAveragePool(u)"""


def residual_block():
    feeds = {"x": numbers(2, 3, 18, 18)}
    weights = {"first": (32, 3, 3, 3), "narrow": (16, 32, 1, 1), "wide": (32, 16, 3, 3)}
    return model_of(RESIDUAL, feeds, **{k: numbers(*v) for k, v in weights.items()}), feeds


def test_a_residual_block(any_kernels):
    assert_agrees_in_both_precisions(any_kernels, *residual_block())


def test_profile_shows_that_no_image_is_transposed(daemon, tmp_path):
    onnx.save(residual_block()[0], tmp_path / "block.onnx")
    events = json.loads(daemon.cldctl("profile", tmp_path / "block.onnx", "--json").stdout)
    kinds = [e["cat"].split()[0].replace("winograd", "matmul") for e in events["traceEvents"]]
    # A GPU first gives the input image the layout that the rest keeps.
    assert kinds[kinds[0] == "map" :] == ["matmul", "reduce", "matmul", "matmul", "reduce"]
    last = events["traceEvents"][-2]
    assert last["dur"] > 0
    assert last["args"]["flops"] == 2 * (2 * 9 * 9) * 32 * (16 * 3 * 3)
    assert "launches:" in daemon.cldctl("profile", tmp_path / "block.onnx").stdout


@pytest.mark.parametrize(
    ("channels", "body"),
    [
        # The one image to store is the convolution's result, in f16.
        (
            4,
            """a = Cast<to=10>(x)  b = Cast<to=10>(w)  c = Conv(a, b)  d = Cast<to=1>(c)
            y, m, v = BatchNormalization<training_mode=1>(d, one, one, one, one)""",
        ),
        # To store: the maxima and their shares of the gradient, with and without padding.
        (
            16,
            """p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
            y = cld.Gradient(p, x)""",
        ),
    ],
    ids=["batch norm", "max pooling"],
)
def test_training_stores_no_spare_images(any_kernels, tmp_path, channels, body):
    feeds = {"x": numbers(8, channels, 64, 64)}
    model = model_of(body, feeds, one=np.ones(16, np.float32), w=numbers(16, 4, 1, 1))
    model.opset_import.add(domain="cld", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    plan = any_kernels.cldctl("explain", tmp_path / "model.onnx", "--plan").stdout
    scratch = int(re.search(r"(\d+) bytes of scratch", plan)[1])
    assert scratch < 1.1 * numbers(8, 16, 64, 64).nbytes


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-3), (BFLOAT16, 8e-3)], ids=["f16", "bf16"]
)
@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("y = Conv<pads=[1, 1, 1, 1]>(a, b)", [(2, 3, 9, 8), (10, 3, 3, 3)]),
        ("y = Conv<pads=[1, 1, 1, 1]>(a, b)", [(2, 12, 9, 8), (10, 12, 3, 3)]),
        ("t = Transpose(a)  y = MatMul(t, b)", [(20, 9), (3, 20, 11)]),
        (
            "s = MatMul(a, b)  p = Softmax(s)  y = MatMul(p, c)",
            [(2, 3, 9, 8), (2, 1, 8, 20), (2, 1, 20, 8)],
        ),
    ],
    ids=["photo", "image", "repeated matrix", "attention"],
)
def test_products_of_16_bit_operands(daemon, body, shapes, dtype, tolerance):
    feeds = {
        name: numbers(*shape).astype(dtype) for name, shape in zip("abc", shapes, strict=False)
    }
    wide = {name: x.astype(np.float32) for name, x in feeds.items()}
    model = model_of(body, wide)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, wide)
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    (y,) = run_model(daemon, model, feeds)
    assert range_error(y.astype(np.float32), expected) <= tolerance


HEADS = """
    q0 = MatMul(x, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(x, wk)  k1 = Add(bk, k0)  k2 = Reshape(k1, heads)  k = Transpose<perm=[0,2,3,1]>(k2)
    v0 = MatMul(x, wv)  v1 = Add(v0, bq)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
    {weights}
    o = MatMul(p, v)  y = Transpose<perm=[0,2,1,3]>(o)"""

SPELLINGS = {
    "plain": "s = MatMul(q, k)  t = Div(s, root)  p = Softmax(t)",
    "masked": "s = MatMul(q, k)  t = Div(s, root)  u = Add(t, mask)  p = Softmax(u)",
    "causal": """s = MatMul(q, k)  t = Where(past, s, lowest)  u = Add(mask, t)
                 w = Mul(u, half)  p = Softmax(w)""",
    "empty rows": """a = Mul(q, half)  b = Mul(k, half)  s = MatMul(a, b)  t = Add(s, barrier)
                     u = Softmax(t)  n = IsNaN(u)  p = Where(n, zero, u)""",
}


@pytest.mark.parametrize(
    ("spelling", "length", "head"),
    [("plain", 64, 32), ("masked", 77, 64), ("causal", 130, 128), ("empty rows", 9, 20)],
)
def test_attention(any_kernels, spelling, length, head):
    feeds = {"x": numbers(2, length, 24), "mask": 3 * numbers(2, 1, 1, length)}
    past = np.tril(np.ones((length, length), bool))
    weights = dict(zip(["wq", "wk", "wv"], numbers(3, 24, 3 * head) / 3, strict=True))
    biases = dict(zip(["bq", "bk"], numbers(2, 3 * head) / 3, strict=True))
    scalars = {"root": head**0.5, "half": 0.5, "zero": 0, "lowest": np.finfo(np.float32).min}
    model = model_of(
        HEADS.format(weights=SPELLINGS[spelling]),
        feeds,
        heads=[2, length, 3, head],
        past=past,
        barrier=np.where(np.tril(past, -1), 0, -np.inf).astype(np.float32),
        **weights | biases | {name: np.float32(value) for name, value in scalars.items()},
    )
    assert_agrees_in_both_precisions(any_kernels, model, feeds)


def test_the_attention_operator(any_kernels):
    feeds = {
        "q": numbers(2, 4, 70, 16),
        "k": numbers(2, 4, 70, 16)[::-1],
        "v": numbers(2, 4, 70, 24),
    }
    model = model_of("y = Attention<is_causal=1>(q, k, v)", feeds)
    assert_agrees_in_both_precisions(any_kernels, model, feeds)


@pytest.mark.parametrize(("queries", "keys", "head"), [(1, 300, 64), (1, 5, 20), (3, 600, 128)])
def test_attention_of_few_queries(any_kernels, queries, keys, head):
    k, v = numbers(2, 2, 3, keys, head)
    feeds = {
        "q": numbers(2, 3, queries, head),
        "k": k,
        "v": v,
        "mask": 3 * numbers(2, 1, queries, keys),
    }
    feeds["mask"][0, 0, 0, : keys - 2] = -np.inf
    model = model_of("y = Attention(q, k, v, mask)", feeds)
    assert_agrees_in_both_precisions(any_kernels, model, feeds)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 768, 100), (3, 1001, 37), (50, 2304, 24)]
)
def test_few_rows_by_deep_weights(any_kernels, rows, depth, columns, transposed):
    feeds, weights = {"x": numbers(rows, depth)}, numbers(depth, columns)
    body = f"z = Gemm<transB={transposed}>(x, w, b)  y = Relu(z)"
    model = model_of(body, feeds, w=weights.T.copy() if transposed else weights, b=numbers(columns))
    assert_agrees_in_both_precisions(any_kernels, model, feeds)
