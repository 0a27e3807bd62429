"""The tuned kernels, against NumPy in f64."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.inference import BFLOAT16, RefusedError, parse_model, range_error, run_model

erf = np.vectorize(math.erf)

TYPES = {
    "float": (np.float32, 1e-6),
    "double": (np.float64, 1e-14),
    "float16": (np.float16, 1e-3),
    "bfloat16": (BFLOAT16, 8e-3),
    "int32": (np.int32, 0),
}


def numbers(*shape, dtype=np.float32):
    scale = 9 if dtype == np.int32 else 1
    return np.random.default_rng(shape).uniform(-scale, scale, shape).astype(dtype)


def product_model(kind="float", body="y = MatMul(a, b)", ports="a b"):
    inputs = ", ".join(f"{kind}[] {port}" for port in ports.split())
    return parse_model(f"product ({inputs}) => ({kind}[] y) {{ {body} }}")


SHAPES = [
    ((1, 1), (1, 1)),
    ((1, 70), (70, 131)),
    ((67, 3), (3, 1)),
    ((129, 257), (257, 65)),
    ((200, 64), (64, 320)),
    ((33,), (33, 17)),
    ((3, 5, 40), (40,)),
    ((2, 3, 17, 24), (2, 3, 24, 19)),
    ((2, 1, 17, 9), (3, 9, 70)),
    ((2, 3, 2, 2, 5, 4), (3, 1, 2, 4, 6)),
    ((4, 0), (0, 5)),
]


@pytest.mark.parametrize("flags", [(), ("--precision", "f16")], ids=["exact", "f16"])
def test_products_of_any_shape(any_kernels, flags):
    for left, right in SHAPES:
        a, b = numbers(*left), numbers(*right)
        (y,) = run_model(any_kernels, product_model(), {"a": a, "b": b}, *flags)
        assert range_error(y, a.astype(float) @ b) <= (1e-3 if flags else 1e-6), (left, right)


@pytest.mark.parametrize(("rows", "depth", "trans_b"), [(3, 70, 0), (7, 520, 1), (7, 520, 0)])
def test_products_of_a_few_rows(gpu_kernels, rows, depth, trans_b):
    a, b = numbers(rows, depth), numbers(depth, 20)
    model = product_model(body=f"y = Gemm<transB={trans_b}>(a, b)")
    (y,) = run_model(gpu_kernels, model, {"a": a, "b": b.T.copy() if trans_b else b})
    assert range_error(y, a.astype(float) @ b) <= 1e-6


@pytest.mark.parametrize("kind", TYPES)
def test_large_products_of_each_type(any_kernels, kind):
    """The sizes are large enough for the widest tiles, and are multiples of no tile."""
    dtype, tolerance = TYPES[kind]
    a, b = numbers(3, 500, 72, dtype=dtype), numbers(3, 72, 1030, dtype=dtype)
    (y,) = run_model(any_kernels, product_model(kind), {"a": a, "b": b})
    assert y.dtype == dtype
    assert range_error(y, a.astype(float) @ b.astype(float)) <= tolerance


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_transposed_operands_with_bias_and_activation(any_kernels, trans_a, trans_b):
    body = f"z = Gemm<transA={trans_a}, transB={trans_b}>(a, b, c)\ny = Gelu(z)"
    a, b, c = numbers(70, 48), numbers(48, 100), numbers(100)
    feeds = {"a": a.T.copy() if trans_a else a, "b": b.T.copy() if trans_b else b, "c": c}
    z = a.astype(float) @ b + c
    for flags, tolerance in [((), 1e-6), (("--precision", "f16"), 1e-3)]:
        (y,) = run_model(any_kernels, product_model(body=body, ports="a b c"), feeds, *flags)
        assert range_error(y, z * (1 + erf(z / math.sqrt(2))) / 2) <= tolerance


@pytest.mark.parametrize("width", [32, 5])
def test_a_product_stored_through_a_transposition(any_kernels, width):
    body = f"""z = MatMul(a, b)
               shape = Constant<value_ints=[2, 9, 3, {width}]>()
               heads = Reshape(z, shape)
               y = Transpose<perm=[0, 2, 1, 3]>(heads)"""
    a, b = numbers(18, 20), numbers(20, 3 * width)
    (y,) = run_model(any_kernels, product_model(body=body), {"a": a, "b": b})
    assert range_error(y, (a @ b).reshape(2, 9, 3, width).transpose(0, 2, 1, 3)) <= 1e-6


@pytest.mark.parametrize("kind", ["float", "float16", "bfloat16"])
def test_a_deep_product_of_a_transposed_matrix(any_kernels, kind):
    dtype, tolerance = TYPES[kind]
    model = product_model(kind, "y = Gemm<transA=1>(a, b)")
    for rows, depth, columns in [(136, 5003, 40), (200, 70, 264), (13, 3000, 9)]:
        a, b = numbers(depth, rows, dtype=dtype), numbers(depth, columns, dtype=dtype)
        (y,) = run_model(any_kernels, model, {"a": a, "b": b})
        assert range_error(y, a.astype(float).T @ b.astype(float)) <= 3 * tolerance


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize(
    ("image", "filters", "size", "stride"),
    [
        ((9, 40, 21, 19), 72, 3, 1),
        ((5, 3, 70, 61), 40, 7, 2),
        ((150, 40, 3, 2), 13, 3, 1),
        ((7, 48, 37, 40), 136, 1, 2),
    ],
)
def test_the_gradient_of_filters(any_kernels, kind, image, filters, size, stride):
    dtype, tolerance = TYPES[kind]
    x, w = numbers(*image, dtype=dtype), numbers(filters, image[1], size, size, dtype=dtype)
    padded = np.pad(x.astype(float), [(0, 0)] * 2 + [(size // 2,) * 2] * 2)
    windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    g = numbers(image[0], filters, *windows.shape[2:4], dtype=dtype)
    body = f"""c = Conv<pads={[size // 2] * 4}, strides={[stride] * 2}>(x, w)
               weighted = Mul(c, g)  y = cld.Gradient(weighted, w)"""
    model = product_model(kind, body, "x w g")
    model.opset_import.add(domain="cld", version=1)
    (y,) = run_model(any_kernels, model, {"x": x, "w": w, "g": g})
    exact = np.tensordot(g.astype(float), windows, [(0, 2, 3)] * 2)
    assert range_error(y, exact) <= 3 * tolerance


def test_clblast_can_be_chosen(daemon, tmp_path):
    body = "t = Transpose<perm=[0, 2, 1]>(b)\nz = MatMul(a, t)\ny = Relu(z)"
    a, b = numbers(3, 20, 30), numbers(3, 10, 30)
    (y,) = run_model(daemon, product_model(body=body), {"a": a, "b": b}, "--matmul", "clblast")
    assert range_error(y, np.maximum(a @ b.transpose(0, 2, 1), 0)) <= 1e-6

    # Matrices that fit CLBlast's tiles take another path. These two lie in one buffer.
    a, b = numbers(2, 1024, 1024)
    (y,) = run_model(daemon, product_model(), {"a": a, "b": b}, "--matmul", "clblast")
    assert range_error(y, a @ b) <= 1e-5

    path = tmp_path / "model.onnx"
    path.write_bytes(product_model().SerializeToString())
    explain = ["explain", path, "--plan", "--shape", "a=4,4", "--shape", "b=4,4", "--matmul"]
    assert "clblast" in daemon.cldctl(*explain, "clblast").stdout
    assert "clblast" not in daemon.cldctl(*explain, "auto").stdout


def test_accuracy_of_exp_erf_and_tanh(daemon):
    model = parse_model("""math (float[N] x) => (float[N] e, float[N] r, float[N] t) {
                               e = Exp(x)  r = Erf(x)  t = Tanh(x) }""")
    sizes = np.concatenate([np.geomspace(1e-30, 87, 20001), np.linspace(0, 6, 20001)])
    x = np.concatenate([sizes, -sizes, [88.7]]).astype(np.float32)
    for y, function in zip(run_model(daemon, model, {"x": x}), [np.exp, erf, np.tanh], strict=True):
        exact = function(x.astype(float))
        assert np.max(np.abs(y - exact) / np.spacing(np.abs(exact).astype(np.float32))) <= 4

    e, r, t = run_model(daemon, model, {"x": np.float32([np.inf, -np.inf, np.nan, 89, -200, 0])})
    np.testing.assert_array_equal(e, [np.inf, 0, np.nan, np.inf, 0, 1])
    np.testing.assert_array_equal(r, [1, -1, np.nan, 1, -1, 0])
    np.testing.assert_array_equal(t, [1, -1, np.nan, 1, -1, 0])


def test_an_index_out_of_range_names_its_node(any_kernels):
    model = parse_model("""lookup (float[5, 20] table, int64[N] at) => (float[N, 20] y) {
                               y = Gather(table, at) }""")
    model.graph.node[0].name = "words"
    table = numbers(5, 20)
    for bad in [5, -6, 2**62]:
        with pytest.raises(RefusedError, match=f'Gather "words": index {bad} is out of .* size 5'):
            run_model(any_kernels, model, {"table": table, "at": np.array([1, bad, 2])})
    (y,) = run_model(any_kernels, model, {"table": table, "at": np.array([4, -5, 2])})
    np.testing.assert_array_equal(y, table[[4, 0, 2]])


EVERY_PORTABLE_KERNEL = """
    every (float[2, 9, 11] a, float[11, 13] b, int64[3] at)
        => (float[] y, int64[] top, int64[] kept) {
        product = MatMul(a, b)
        biased = Tanh(product)
        rows = Softmax(biased)
        columns = Softmax<axis=0>(rows)
        transposed = Transpose<perm=[0, 2, 1]>(columns)
        square = MatMul(transposed, columns)
        one = Constant<value_int=1>()
        totals = CumSum(square, one)
        picked = Gather<axis=1>(totals, at)
        pads = Constant<value_ints=[0, 1, 0, 0, 2, 0]>()
        padded = Pad(picked, pads)
        y = Concat<axis=1>(padded, square)
        k = Constant<value_ints=[4]>()
        best, top = TopK(a, k)
        boxes = Constant<value=float[1, 3, 4] {0, 0, 1, 1, 0, 0.1, 1, 1.1, 2, 2, 3, 3}>()
        floats = Cast<to=1>(at)
        shape = Constant<value_ints=[1, 1, 3]>()
        scores = Reshape(floats, shape)
        half = Constant<value_floats=[0.5]>()
        kept = NonMaxSuppression(boxes, scores, k, half)
    }"""


FUSED_KERNELS = """
    fused (float[1, 8, 5, 6] x, float[4, 8, 3, 3] w, float[4, 1, 3, 3] each, float[1, 4, 1, 8] q,
           float[1, 4, 9, 8] k) => (float[] image, float[] mixed, float[] scores, float[] thin) {
        dense = Conv<pads=[1, 1, 1, 1]>(x, w)
        image = Conv<group=4, pads=[1, 1, 1, 1]>(dense, each)
        mixed = Attention(q, k, k)
        transposed = Transpose<perm=[0, 1, 3, 2]>(k)
        scores = MatMul(q, transposed)
        thin = MatMul(scores, k)
    }"""


def test_portable_kernels_are_clean_under_oclgrind(start_daemon, tmp_path):
    """The simulator reports accesses out of bounds, races and barriers that some items skip."""
    import onnxruntime

    simulator = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"))
    (tmp_path / "oclgrind.icd").write_text(f"{simulator}\n")
    log = tmp_path / "oclgrind.log"
    checks = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_CHECK_API": "1", "OCLGRIND_LOG": str(log)}
    daemon = start_daemon(env={"OCL_ICD_VENDORS": str(tmp_path), **checks}, config="matmul=native")

    model = parse_model(EVERY_PORTABLE_KERNEL)
    feeds = {"a": numbers(2, 9, 11), "b": numbers(11, 13), "at": np.array([12, 0, -3])}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for actual, wanted in zip(run_model(daemon, model, feeds), expected, strict=True):
        assert range_error(actual, wanted) <= 1e-5
    a, b = numbers(130, 9), numbers(9, 129)  # These sizes select the wider tile.
    assert range_error(run_model(daemon, product_model(), {"a": a, "b": b})[0], a @ b) <= 1e-6
    model, shapes = (
        parse_model(FUSED_KERNELS, opset=23),
        {
            "x": (1, 8, 5, 6),
            "w": (4, 8, 3, 3),
            "each": (4, 1, 3, 3),
            "q": (1, 4, 1, 8),
            "k": (1, 4, 9, 8),
        },
    )
    feeds = {name: numbers(*shape) for name, shape in shapes.items()}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for actual, wanted in zip(run_model(daemon, model, feeds), expected, strict=True):
        assert range_error(actual, wanted) <= 1e-5
    daemon.stop()
    assert log.read_text() == ""


@pytest.mark.usefixtures("needs_large_groups")
def test_vendor_kernels_that_fail_their_self_test_are_not_used(start_daemon, tmp_path):
    daemon = start_daemon(config="kernels = sm80")
    if "NVIDIA" in daemon.cldctl("devices").stdout:
        pytest.skip("they work on this device")
    a, b = numbers(70, 48), numbers(48, 100)
    (y,) = run_model(daemon, product_model(), {"a": a, "b": b}, "--precision", "f16")
    assert range_error(y, a.astype("e").astype(float) @ b.astype("e")) <= 1e-6
    assert "the kernels for sm_80 are not used" in daemon.log


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300007,), [0]),
        ((2, 3, 131101), [1, 2]),
        ((140000, 2), [0]),
        ((131101, 3), [0]),
        ((6, 1, 14, 14, 24), [0, 2, 3]),
        ((3, 1009, 8), [1]),
        ((9, 5, 200, 200), [0, 2, 3]),
        ((131101, 2, 3), [0, 2]),
    ],
)
def test_long_reductions(any_kernels, shape, axes):
    model = parse_model(f"""total (int32[] x) => (int32[] y)
        <int64[{len(axes)}] axes = {set(axes)}> {{ y = ReduceSum(x, axes) }}""")
    x = numbers(*shape, dtype=np.int32)
    (y,) = run_model(any_kernels, model, {"x": x})
    np.testing.assert_array_equal(y, x.sum(tuple(axes), keepdims=True))


@pytest.mark.parametrize("shape", [(2, 17000, 1), (1, 1025, 3), (2, 30, 1)])
@pytest.mark.parametrize("largest", [0, 1])
def test_long_sorts_are_stable(any_kernels, shape, largest):
    x = np.round(numbers(*shape) * 100)
    model = parse_model(f"""g (float[] x) => (int64[] order) {{
        k = Constant<value_ints=[{shape[1]}]>()
        values, order = TopK<axis=1, largest={largest}>(x, k) }}""")
    expected = np.argsort(-x if largest else x, axis=1, kind="stable")
    np.testing.assert_array_equal(run_model(any_kernels, model, {"x": x})[0], expected)


@pytest.mark.parametrize("kind", ["float32", "double", "int8", "int64", "uint32"])
def test_sorts_order_extreme_keys(daemon, kind):
    x = np.random.default_rng(0).integers(0, 256, 800, np.uint8).view(kind)[:100].copy()
    if x.dtype.kind == "f":
        x[:9] = [0, -0.0, np.inf, -np.nan, -np.inf, 0, np.nan, -1e-40, -0.0]
    name = kind.replace("float32", "float")
    model = parse_model(f"""g ({name}[100] x) => (int64[] order) {{
        k = Constant<value_ints=[100]>()  values, order = TopK<largest=0>(x, k) }}""")
    expected = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(run_model(daemon, model, {"x": x})[0], expected)
