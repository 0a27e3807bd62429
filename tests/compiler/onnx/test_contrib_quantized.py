"""ONNX Runtime's own quantised operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from nodes import (
    assert_rounds_alike,
    constant,
    contrib,
    f32,
    floats,
    ints,
    name_of,
    quantized,
    run_onnx_runtime,
)

from support.inference import range_error
from support.named import array_of, as_one_batch, open_name, publish, run_of
from support.wire import Connection

U8, I8, F32 = np.uint8, np.int8, np.float32


def scales(*shape):
    return np.abs(floats(*shape)) / 100 + F32(0.001)


def operand(dtype, *shape):
    """A quantised tensor, with its scale and its zero point."""
    return quantized(dtype, *shape), F32(0.0213), dtype(9 if dtype is I8 else 120)


# On x86 without VNNI, ONNX Runtime's sums overflow unless signed weights keep to 7 bits.
WEIGHTS, ZEROS = quantized(I8, 24, 20) // 2, quantized(I8, 20) // 16
A, A_SCALE, A_ZERO = operand(U8, 5, 24)
IMAGE = operand(U8, 2, 7, 6, 8)
RESULT = F32(0.0317), U8(101)
IDS = np.array([[3, 0, 8, 8, 1], [2, 7, 4, 0, 0]], np.int32)


def embedding():
    tables = [quantized(U8, *shape) for shape in [(9, 24), (10, 24), (2, 24), (24,)]]
    parameters = *scales(5), *quantized(U8, 5)
    operands = IDS, IDS % 2, *tables, A[0], np.sign(IDS), *parameters
    return contrib("QEmbedLayerNormalization", *operands, outputs=2)


def lstm(steps, *parameter_shape):
    """Both directions. The first hidden state is such that quantising it loses nothing."""
    weights = quantized(I8, 2, 6, 16) // 2, quantized(I8, 2, 4, 16) // 2
    parameters = scales(*parameter_shape), np.zeros(parameter_shape, I8)
    states = np.tile(f32(-128, 127, 5, -77) / 256, (2, 3, 1)), floats(2, 3, 4)
    operands = floats(steps, 3, 6), *weights, floats(2, 32), None, *states, None, *parameters * 2
    return contrib(
        "DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=4, direction="bidirectional"
    )


@pytest.mark.parametrize(
    "node",
    [
        contrib("DynamicQuantizeMatMul", floats(2, 5, 24), WEIGHTS, scales(20), ZEROS, floats(20)),
        contrib("MatMulIntegerToFloat", A, WEIGHTS, A_SCALE, scales(20), A_ZERO, ZEROS, floats(20)),
        contrib("MatMulIntegerToFloat", A, WEIGHTS, scales(20), A_SCALE, A_ZERO, ZEROS, floats(20)),
        contrib(
            "QGemm",
            A,
            A_SCALE,
            A_ZERO,
            WEIGHTS.T,
            scales(20),
            ZEROS,
            WEIGHTS[0] * np.int32(99),
            *RESULT,
            transB=1,
            alpha=0.5,
        ),
        contrib("QGemm", A.T, A_SCALE, A_ZERO, WEIGHTS, A_SCALE, I8(0), transA=1),
        embedding(),
        lstm(1, 2, 16),
        contrib("QLinearAdd", *IMAGE, *operand(U8, 6, 1), *RESULT),
        contrib("QLinearMul", *operand(I8, 5, 24), *operand(I8, 24), F32(0.0317), I8(-3)),
        contrib("QLinearLeakyRelu", *IMAGE, *RESULT, alpha=0.2),
        contrib("QLinearSigmoid", *IMAGE, F32(1 / 256), U8(0)),
        contrib("QLinearSoftmax", *IMAGE, F32(1 / 256), U8(0), opset=13, axis=1),
        contrib("QLinearSoftmax", *IMAGE, F32(1 / 256), U8(0), opset=11, axis=2),
        contrib(
            "QLinearAveragePool",
            *IMAGE,
            *RESULT,
            kernel_shape=[3, 2],
            pads=[1, 0, 1, 1],
            strides=[2, 1],
            channels_last=1,
        ),
        contrib(
            "QLinearAveragePool",
            *IMAGE,
            *RESULT,
            kernel_shape=[3, 3],
            pads=[1] * 4,
            strides=[2, 2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        contrib("QLinearGlobalAveragePool", *IMAGE, F32(0.00317), U8(99)),
        contrib(
            "QLinearWhere", floats(5, 24) > 0, A, A_SCALE, A_ZERO, A[0], F32(0.05), U8(3), *RESULT
        ),
        contrib("QLinearConcat", *RESULT, A, A_SCALE, A_ZERO, A[:2], F32(0.05), U8(3), axis=0),
        contrib(
            "QLinearConv",
            *IMAGE,
            quantized(I8, 5, 8, 3, 3) // 2,
            scales(5) / 4,
            I8(0),
            *RESULT,
            channels_last=1,
        ),
        contrib("NhwcMaxPool", IMAGE[0], kernel_shape=[2, 3], strides=[2, 2]),
        contrib("QuantizeLinear", floats(5, 24), scales(5), np.arange(5, dtype=np.int16), axis=0),
        contrib("DequantizeLinear", *operand(np.uint16, 5, 24)),
    ],
    ids=name_of,
)
def test_agrees(daemon, node):
    assert_rounds_alike(daemon, node)


def test_lstm_differs_only_by_the_rounding_of_its_state(daemon):
    node = lstm(5, 2)
    for pair in zip(node.run(daemon), run_onnx_runtime(node.model, node.inputs), strict=True):
        assert range_error(*pair) < 1 / 255


def test_qlinear_reduce_mean(daemon):
    """ONNX Runtime declares it, and has no kernel for it."""
    node = contrib("QLinearReduceMean", *IMAGE, F32(0.00317), U8(99), axes=[2, 3], keepdims=1)
    assert_rounds_alike(
        daemon, node, contrib("QLinearGlobalAveragePool", *IMAGE, F32(0.00317), U8(99))
    )


def n_bits(rows, depth, columns, bits=4, zeros=None, more=(), dtype=F32, block=32, **attributes):
    """A product by weights whose zero points are of the type `zeros`."""
    blocks = -(-depth // block)
    zero_points = {
        None: None,
        U8: quantized(U8, columns, -(-blocks * bits // 8)),
        F32: floats(columns, blocks) + 8,
    }[zeros]
    codes = quantized(U8, columns, blocks, block * bits // 8)
    weights = codes, scales(columns, blocks).astype(dtype), zero_points, *more
    operands = (
        floats(1, rows, depth, dtype=dtype),
        *(x if x is None else constant(x) for x in weights),
    )
    return contrib(
        "MatMulNBits", *operands, K=depth, N=columns, bits=bits, block_size=block, **attributes
    )


@pytest.mark.parametrize(
    "node",
    [
        n_bits(1, 96, 20, zeros=U8),
        n_bits(9, 96, 20, more=(None, floats(20))),
        n_bits(9, 70, 20, bits=2, zeros=U8),
        n_bits(2, 96, 20, bits=8),
        n_bits(2, 70, 20, zeros=U8, block=16),
        n_bits(1, 70, 20, bits=2, zeros=U8, block=16, dtype=np.float16),
        n_bits(1, 200, 20, block=128),
        n_bits(9, 96, 20, dtype=np.float16),
        n_bits(9, 96, 20, zeros=F32, more=(np.arange(96, dtype=np.int32) % 3,)),
    ],
    ids=name_of,
)
def test_matmul_n_bits(daemon, node):
    assert_rounds_alike(daemon, node)


@pytest.mark.parametrize("rows", [1, 9])
def test_matmul_n_bits_on_a_gpu(gpu_kernels, rows):
    assert_rounds_alike(gpu_kernels, n_bits(rows, 96, 20, zeros=U8))


@pytest.mark.parametrize("rows", [1, 9])
def test_matmul_n_bits_batches(daemon, rows):
    node = n_bits(rows, 96, 20, zeros=U8)
    publish(daemon, "n-bits", node.model)
    feeds = [{"x0": node.inputs["x0"] + shift} for shift in range(2)]
    with Connection(daemon.socket) as client:
        open_name(client, 1, "n-bits")
        done = as_one_batch([(client, run_of(**feed)) for feed in feeds])
    daemon.cldctl("unload", "n-bits")
    for job, feed in zip(done, feeds, strict=True):
        assert range_error(array_of(job), run_onnx_runtime(node.model, feed)[0]) < 1e-5


def test_weights_of_4_bits_stay_packed(start_daemon):
    daemon = start_daemon()
    publish(daemon, "product", n_bits(1, 1024, 1024, zeros=U8).model)
    publish(
        daemon, "table", gather_blocks(nibbles("INT4", 1024, 1024), (1024, 32), block_size=32).model
    )
    assert 0.5 < daemon.status()["workers"][0]["memory"] / (2 * 1024 * 1024) < 0.75


def nibbles(name, *shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))
    return (quantized(I8, *shape) // 16 + 8 * (name == "UINT4")).astype(dtype)


def gather_blocks(data, scale_shape, zero_points=None, **attributes):
    zero_points = zero_points if zero_points is None else constant(zero_points)
    operands = (
        constant(data),
        ints([3, -1, 0], [2, 99, -99]),
        constant(scales(*scale_shape)),
        zero_points,
    )
    return contrib("GatherBlockQuantized", *operands, **{"block_size": 16, **attributes})


@pytest.mark.parametrize(
    "node",
    [
        gather_blocks(quantized(U8, 5, 24), (5, 3), quantized(U8, 5, 2)),
        gather_blocks(quantized(U8, 5, 12), (5, 3), bits=2),
        gather_blocks(nibbles("INT4", 5, 38), (5, 3)),
        gather_blocks(
            nibbles("UINT4", 3, 37, 5), (3, 3, 5), nibbles("UINT4", 3, 3, 5), gather_axis=1
        ),
        gather_blocks(nibbles("FLOAT8E4M3FN", 5, 24), (1, 1), block_size=0),
    ],
    ids=name_of,
)
def test_gather_block_quantized(daemon, node):
    assert_rounds_alike(daemon, node)
