"""Models as ONNX Runtime's own tools optimise and quantise them."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

from support.inference import Array
from support.models import fetch_minilm
from tools.models.detector import Network

logging.disable(logging.WARNING)  # The tools report on every node.

MINILM_HEADS, MINILM_WIDTH = 12, 384
CNN_IMAGES = (2, 3, 64, 64)
UNQUANTISED = "unquantised.onnx"  # It lies beside a model whose activations are quantised.


def original_minilm(file: Path) -> Path:
    """Also puts the tokenizer beside `file`."""
    folder = fetch_minilm()
    shutil.copyfile(folder / "tokenizer.json", file.with_name("tokenizer.json"))
    return folder / "onnx" / "model.onnx"


def optimise(source: Path, file: Path, level: onnxruntime.GraphOptimizationLevel) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(file)
    onnxruntime.InferenceSession(source.read_bytes(), options)


def optimised_minilm(file: Path) -> None:
    # The optimiser would take this first step itself, but only with PyTorch installed.
    optimise(original_minilm(file), file, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    model = optimize_model(str(file), "bert", MINILM_HEADS, MINILM_WIDTH, opt_level=0)
    model.save_model_to_file(str(file))


def minilm_in_8_bits(file: Path) -> None:
    optimised_minilm(file.with_name(UNQUANTISED))
    # Without VNNI, ONNX Runtime's sums of signed weights overflow, so it would be no judge.
    quantization.quantize_dynamic(
        file.with_name(UNQUANTISED),
        file,
        per_channel=True,
        weight_type=quantization.QuantType.QUInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def minilm_in_4_bits(file: Path) -> None:
    """Quantises before it optimises, since the quantiser knows only MatMul and Gather."""
    model = onnx.version_converter.convert_version(onnx.load(original_minilm(file)), 21)
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    onnx.save(quantizer.model.model, file)
    optimise(file, file, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        images = np.random.default_rng(1).standard_normal((8, *CNN_IMAGES), np.float32)
        self._images = iter(images)

    def get_next(self) -> dict[str, Array] | None:
        image = next(self._images, None)
        return None if image is None else {"image": image}


def cnn() -> onnx.ModelProto:
    """A classifier with random weights, with the layers of ResNet, SENet and Inception."""
    net = Network()
    x = net.node("Relu", net.linear("image", 16, 3, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        y = net.linear(net.node("LeakyRelu", net.linear(x, 32, 3), alpha=0.1), net.channels[x], 3)
        gate = net.node("Sigmoid", net.linear(net.node("GlobalAveragePool", y), net.channels[y]))
        x = net.node("Add", x, net.node("Mul", y, gate))
        pooled = net.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        x = net.concat(pooled, net.linear(x, net.channels[x], 3, 2))
    weights = net.constant(net.random.normal(0, 0.02, (10, net.channels[x])))
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.node(
        "Gemm", x, weights, net.constant(net.random.normal(0, 0.1, 10)), transB=1, output="logits"
    )
    net.node("Softmax", "logits", output="probabilities")
    port = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        net.nodes,
        "cnn",
        [port("image", onnx.TensorProto.FLOAT, CNN_IMAGES)],
        [
            port(name, onnx.TensorProto.FLOAT, (CNN_IMAGES[0], 10))
            for name in ["logits", "probabilities"]
        ],
        net.weights,
    )
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=10
    )


def cnn_in_qoperators(file: Path) -> None:
    onnx.save(cnn(), file.with_name(UNQUANTISED))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        file.with_name(UNQUANTISED),
        file,
        Calibration(),
        quantization.QuantFormat.QOperator,
        activation_type=unsigned,
        weight_type=unsigned,
    )


CONVERSIONS: dict[str, Callable[[Path], None]] = {
    "minilm-fused": optimised_minilm,
    "minilm-8-bit": minilm_in_8_bits,
    "minilm-4-bit": minilm_in_4_bits,
    "cnn-8-bit": cnn_in_qoperators,
}
