"""Products and gathers of weights that stay quantised, against the `gguf` package's decoding."""

import gguf
import numpy as np
import onnx
import pytest

from support.inference import RefusedError, range_error, run_model
from support.named import array_of, as_one_batch, open_name, publish, run_of
from support.wire import Connection

FORMATS = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
LINES = 44  # A panel and a part of one.


def blocks(name, lines=LINES, depth=512):
    """Random bytes in a format, and their floats. Only their 16-bit floats are kept sane."""
    kind = gguf.GGMLQuantizationType[name]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    generator = np.random.default_rng(kind.value)
    data = generator.integers(256, size=(lines * depth // size, length), dtype=np.uint8)
    places = {"Q4_1": [1, 3], "Q5_1": [1, 3], "Q4_K": [1, 3], "Q5_K": [1, 3], "Q6_K": [-1]}
    for high_byte in places.get(name, [1]):
        data[:, high_byte] &= 0xBF if name == "BF16" else 0x9F
    data = data.reshape(lines, -1)
    return data, gguf.dequantize(data, kind)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model_of(signature, body, **constants):
    opsets = '["" : 21, "cld" : 1, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {opsets}> g {signature} {{ {body} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def product(name, data, kind="float"):
    to = onnx.TensorProto.DataType.Value(kind.upper())
    return model_of(
        f"({kind}[M, {data.shape[1] // size_of(name)[1] * size_of(name)[0]}] x) => ({kind}[] y)",
        f'w = cld.DequantizeBlocks<format="{name}", to={to}>(data) y = Gemm<transB=1>(x, w)',
        data=data,
    )


def size_of(name):
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def lookup(name, data):
    return model_of(
        "(int64[2, 3] ids) => (float[] y)",
        f'w = cld.DequantizeBlocks<format="{name}">(data) y = Gather(w, ids)',
        data=data,
    )


IDS = np.array([[0, -1, 31], [32, 7, 7]])


@pytest.mark.parametrize("name", FORMATS)
def test_decoding_is_exactly_that_of_the_gguf_package(daemon, name):
    data, weights = blocks(name)
    (y,) = run_model(daemon, lookup(name, data), {"ids": IDS})
    np.testing.assert_array_equal(y, weights[IDS])


def test_a_gpu_gathers_alike(gpu_kernels):
    data, weights = blocks("Q5_0", depth=160)
    (y,) = run_model(gpu_kernels, lookup("Q5_0", data), {"ids": IDS})
    np.testing.assert_array_equal(y, weights[IDS])


# Between them, the formats take every path of the decoders.
@pytest.mark.parametrize(
    ("kernels", "name", "rows", "depth"),
    [
        ("daemon", "Q4_K", 1, 1280),
        ("daemon", "Q6_K", 3, 256),
        ("daemon", "Q5_0", 130, 288),
        ("daemon", "F16", 1, 70),
        ("gpu_kernels", "Q4_K", 1, 2304),
        ("gpu_kernels", "Q6_K", 7, 256),
        ("gpu_kernels", "Q5_0", 130, 160),
    ],
)
def test_products_have_the_accuracy_of_f32(request, kernels, name, rows, depth):
    data, weights = blocks(name, depth=depth)
    x = floats(rows, depth)
    (y,) = run_model(request.getfixturevalue(kernels), product(name, data), {"x": x})
    assert range_error(y, x.astype(float) @ weights.T) < 1e-6


@pytest.mark.parametrize(("name", "rows"), [("Q4_K", 1), ("Q6_K", 3), ("Q8_0", 4)])
def test_rows_may_be_rounded_at_precision_f16(daemon, name, rows):
    data, weights = blocks(name)
    x = floats(rows, 512) / 16
    x[0, :64] = 0
    x[3:, 5] = np.nan
    (y,) = run_model(daemon, product(name, data), {"x": x}, "--precision", "f16")
    assert range_error(y[:3], x[:3].astype(float) @ weights.T) < 1e-3
    assert np.isnan(y[3:]).all()


def test_a_work_item_takes_several_panels_of_a_deep_matrix(daemon):
    data, weights = blocks("Q4_K", lines=32 * 11 + 5, depth=4352)
    x = floats(1, 4352)
    (y,) = run_model(daemon, product("Q4_K", data), {"x": x})
    assert range_error(y, x.astype(float) @ weights.T) < 1e-6


def assert_infinities_keep_their_signs(daemon, name, rows, lines=LINES, precision="f32"):
    """Each row but the last has an infinity, and the first has two."""
    data, weights = blocks(name, lines)
    x = floats(rows, 512) / 16
    x[np.arange(rows - 1), np.arange(rows - 1) * 37 % 512] = np.inf
    x[0, 301] = -np.inf
    (y,) = run_model(daemon, product(name, data), {"x": x}, "--precision", precision)
    with np.errstate(invalid="ignore"):
        expected = x.astype(float) @ weights.T
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~is_finite], expected[~is_finite])
    assert range_error(y[-1], expected[-1]) < 1e-3


@pytest.mark.parametrize(
    ("kernels", "name", "rows", "precision"),
    [
        ("daemon", "Q6_K", 3, "f32"),
        ("daemon", "Q6_K", 3, "f16"),
        ("daemon", "Q5_K", 2, "f32"),
        ("daemon", "Q5_0", 130, "f32"),
        ("gpu_kernels", "Q6_K", 7, "f32"),
    ],
)
def test_infinities_keep_their_signs(request, kernels, name, rows, precision):
    daemon = request.getfixturevalue(kernels)
    assert_infinities_keep_their_signs(daemon, name, rows, precision=precision)


@pytest.mark.parametrize("rows", [8, 70])
def test_infinities_meet_tiny_weights_on_tensor_cores(nvidia, rows):
    assert_infinities_keep_their_signs(nvidia, "Q4_K", rows, 2000, "f16")


def assert_right_in_f16(daemon, name, rows):
    data, weights = blocks(name, depth=1280 if name.endswith("K") else 1184)
    x = (floats(rows, weights.shape[1]) / 16).astype(np.float16)
    (y,) = run_model(daemon, product(name, data, "float16"), {"x": x})
    assert range_error(y, x.astype(float) @ weights.T) < 1e-3


def test_products_in_f16(daemon):
    assert_right_in_f16(daemon, "Q4_K", 1)


@pytest.mark.parametrize(
    ("name", "rows"), list(zip(FORMATS, [1, 2, 8, 9, 17, 32, 33, 5, 400, 70], strict=True))
)
def test_each_format_in_f16_on_tensor_cores(nvidia, name, rows):
    assert_right_in_f16(nvidia, name, rows)


@pytest.mark.parametrize(
    ("name", "rows", "lines", "depth"),
    [
        (None, 29, 1001, 5000),
        (None, 12, 9000, 1032),
        (None, 3, 13004, 264),
        (None, 1, 70, 30000),
        ("Q5_0", 12, 5101, 4000),
        ("Q8_0", 5, 90004, 96),
    ],
)
def test_work_groups_share_ragged_products_on_tensor_cores(nvidia, name, rows, lines, depth):
    plain = (floats(lines, depth) / 16).astype(np.float16)
    data, weights = blocks(name, lines, depth) if name else (plain, plain)
    decode = f'cld.DequantizeBlocks<format="{name}", to=10>' if name else "Identity"
    model = model_of(
        f"(float16[{rows}, {depth}] x, float16[{rows}, {lines}] bias) => (float16[] y)",
        f"w = {decode}(data) y = Gemm<transB=1>(x, w, bias)",
        data=data,
    )
    x, bias = ((floats(rows, size) / 16).astype(np.float16) for size in (depth, lines))
    (y,) = run_model(nvidia, model, {"x": x, "bias": bias})
    assert range_error(y, x.astype(float) @ weights.T + bias) < 1e-3


def test_a_prologue_and_many_columns_on_tensor_cores(nvidia):
    data, weights = blocks("Q5_0", 9001, 2208)
    model = model_of(
        "(float16[1, 2208] x) => (float16[] y)",
        """w = cld.DequantizeBlocks<format="Q5_0", to=10>(data)
        row = Tanh(x)
        y = Gemm<transB=1>(row, w)""",
        data=data,
    )
    x = floats(1, 2208).astype(np.float16)
    (y,) = run_model(nvidia, model, {"x": x})
    assert range_error(y, np.tanh(x.astype(float)) @ weights.T) < 1e-3


@pytest.mark.parametrize(
    ("kind", "block", "has_zero_points", "bits"),
    [
        ("INT8", 0, False, 8),
        ("UINT8", None, True, 8),
        ("INT4", 48, True, 4),
        ("UINT4", 128, False, 4),
    ],
)
def test_dequantize_linear_stays_quantized(daemon, tmp_path, kind, block, has_zero_points, bits):
    """`block` is 0 for a scale for each column, and None for one scale."""
    depth, columns = 200, 90
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind))
    shape = () if block is None else (-(-depth // block), columns) if block else (columns,)
    generator, least = np.random.default_rng(0), 0 if kind[0] == "U" else -(2 ** (bits - 1))
    codes, zeros = (generator.integers(2**bits, size=s) + least for s in [(depth, columns), shape])
    scales = np.asarray(generator.random(shape), np.float32)
    attributes = f"axis=0, block_size={block}" if block else "axis=1"
    model = model_of(
        f"(float[1, {depth}] x) => (float[] y)",
        f"w = DequantizeLinear<{attributes}>(q, s{', z' * has_zero_points}) y = MatMul(x, w)",
        q=codes.astype(dtype),
        s=scales,
        z=np.asarray(zeros).astype(dtype),
    )
    if block:
        scales, zeros = (np.repeat(values, block, 0)[:depth] for values in (scales, zeros))
    x = floats(1, depth)
    (y,) = run_model(daemon, model, {"x": x})
    assert range_error(y, x @ ((codes - zeros * has_zero_points) * scales.astype(float))) < 1e-6
    onnx.save(model, tmp_path / "model.onnx")
    listing = daemon.cldctl("explain", tmp_path / "model.onnx", "--kernels").stdout
    assert f"#define BITS {bits}" in listing


def test_tied_embeddings_of_onnx_share_one_packed_copy(start_daemon):
    generator = np.random.default_rng(0)
    codes = generator.integers(256, size=(8192, 512), dtype=np.uint8)
    scales = generator.random((8192, 32), np.float32)
    model = model_of(
        "(int64[1] ids) => (float[] y)",
        """x = com.microsoft.GatherBlockQuantized<block_size=32>(codes, ids, scales)
        y = com.microsoft.MatMulNBits<K=1024, N=8192, block_size=32>(x, codes, scales)""",
        codes=codes,
        scales=scales,
    )
    daemon = start_daemon()
    publish(daemon, "tied", model)
    assert 1 <= daemon.status()["workers"][0]["memory"] / (codes.nbytes + scales.nbytes) < 1.3


def test_a_table_from_dequantize_linear_is_gathered_with_its_gradient(daemon):
    codes = np.random.default_rng(0).integers(-128, 128, (300, 70), np.int8)
    scales = floats(300)
    model = model_of(
        "(int64[2, 3] ids) => (float[] y, float[] gradient)",
        "w = DequantizeLinear<axis=0>(q, s) y = Gather(w, ids) gradient = cld.Gradient(y, s)",
        q=codes,
        s=scales,
    )
    y, gradient = run_model(daemon, model, {"ids": IDS})
    np.testing.assert_array_equal(y, (codes * scales[:, None])[IDS])
    np.testing.assert_array_equal(gradient, np.bincount(IDS.ravel() % 300) * codes.sum(1))


def test_other_uses_and_gradients_see_the_floats(daemon):
    data, weights = blocks("Q4_K")
    model = model_of(
        "(float[1, 512] x) => (float[] gradient, float[] total)",
        """w = cld.DequantizeBlocks<format="Q4_K">(data)
        y = Gemm<transB=1>(x, w)
        gradient = cld.Gradient(y, x)
        total = ReduceSum(w)""",
        data=data,
    )
    gradient, total = run_model(daemon, model, {"x": floats(1, 512)})
    assert range_error(gradient, weights.sum(0, keepdims=True, dtype=float)) < 1e-6
    assert abs(total.item() - weights.sum(dtype=float)) < 1e-6 * abs(weights).sum()


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.usefixtures("needs_large_groups")
def test_jobs_batch(daemon, is_constant):
    data, weights = blocks("Q4_K")
    port = "" if is_constant else f", uint8[{LINES}, 288] data"
    model = model_of(
        f"(int64[1] ids{port}) => (float[1, {LINES}] y)",
        'w = cld.DequantizeBlocks<format="Q4_K">(data) x = Gather(w, ids) y = Gemm<transB=1>(x, w)',
        **({"data": data} if is_constant else {}),
    )
    publish(daemon, "blocks", model)
    orders = [np.arange(LINES), np.arange(LINES)[:: 1 if is_constant else -1]]
    feeds = [
        {"ids": np.array([3 + i]), **({} if is_constant else {"data": data[order]})}
        for i, order in enumerate(orders)
    ]
    with Connection(daemon.socket) as client:
        open_name(client, 1, "blocks")
        done = as_one_batch([(client, run_of(**feed)) for feed in feeds])
    daemon.cldctl("unload", "blocks")
    for job, feed, order in zip(done, feeds, orders, strict=True):
        own = weights[order].astype(float)
        assert range_error(array_of(job), own[feed["ids"]] @ own.T) < 1e-6


@pytest.mark.usefixtures("needs_large_groups")
def test_products_and_gathers_of_all_sizes_share_one_packed_copy(start_daemon):
    daemon = start_daemon()
    data, _ = blocks("Q4_K", 8192, 1024)
    publish(daemon, "table", lookup("Q4_K", data))
    publish(daemon, "product", product("Q4_K", data))
    with Connection(daemon.socket) as client:
        open_name(client, 1, "product")
        for rows in [1, 9]:
            as_one_batch([(client, run_of(x=floats(rows, 1024)))])
    assert 1 < daemon.status()["workers"][0]["memory"] / data.nbytes < 1.3


@pytest.mark.parametrize(
    ("attributes", "data", "cause"),
    [
        ('<format="Q3_K">', np.zeros((1, 110), np.uint8), '"Q3_K", not one of: F16 BF16 Q8_0'),
        ("", np.zeros((1, 18), np.uint8), '"format" is missing'),
        ('<format="Q4_0">', np.zeros((2, 27), np.uint8), "27 bytes is not whole blocks of Q4_0"),
        ('<format="Q4_0">', np.zeros((1, 18), np.int8), "the blocks are i8, not u8"),
        ('<format="Q4_0", to=6>', np.zeros((1, 18), np.uint8), "f32, f16 or bf16, not i32"),
    ],
)
def test_bad_blocks_are_refused(daemon, attributes, data, cause):
    model = model_of("() => (float[] y)", f"y = cld.DequantizeBlocks{attributes}(data)", data=data)
    with pytest.raises(RefusedError, match=cause):
        run_model(daemon, model, {})
