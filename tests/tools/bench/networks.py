"""Networks of well-known shapes with seeded random weights, which need no framework to export."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from tools.models.detector import Network


def finish(net: Network, inputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(net.nodes, "network", inputs, outputs, net.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def dense(net: Network, x: str, before: int, after: int, output: str = "") -> str:
    weights = net.constant(net.random.normal(0, before**-0.5, (before, after)))
    bias = net.constant(net.random.normal(0, 0.1, after))
    return net.node("Add", net.node("MatMul", x, weights), bias, output=output)


def resnet50(batch: int | str = "batch") -> onnx.ModelProto:
    """From an `image` of [batch, 3, 224, 224] to 1,000 scores, with normalisations folded in."""
    net = Network()
    x = net.node("Relu", net.linear("image", 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.node("Relu", net.linear(x, width))
            y = net.node("Relu", net.linear(y, width, 3, stride))
            y = net.linear(y, 4 * width, gain=0.3)
            x = x if block else net.linear(x, 4 * width, 1, stride)
            x = net.node("Relu", net.node("Add", y, x))
    dense(net, net.node("Flatten", net.node("GlobalAveragePool", x)), 2048, 1000, "y")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, 224, 224])
    return finish(net, [image])


def resnet50_of_one() -> onnx.ModelProto:
    """ResNet-50 as exporters write it by default: with a batch that is fixed at 1."""
    return resnet50(1)


def minilm() -> onnx.ModelProto:
    return encoder(width=384, heads=12, layers=6)


def bert_base() -> onnx.ModelProto:
    return encoder(width=768, heads=12, layers=12)


def encoder(width: int, heads: int, layers: int) -> onnx.ModelProto:
    """From `ids` and a `mask` of [batch, length] to a vector for each token."""
    net = Network()

    def normal(x: str, output: str = "") -> str:
        scale, shift = (net.constant(net.random.normal(mean, 0.1, width)) for mean in [1, 0])
        return net.node("LayerNormalization", x, scale, shift, output=output)

    def by_head(x: str, *order: int) -> str:
        split = net.node("Reshape", dense(net, x, width, width), net.integers(0, 0, heads, -1))
        return net.node("Transpose", split, perm=order)

    def table(rows: int) -> str:
        return net.constant(net.random.normal(0, 1, (rows, width)))

    places = net.node("Slice", table(512), net.integers(0), net.node("Shape", "ids", start=1))
    x = normal(net.node("Add", net.node("Gather", table(30522), "ids"), places))
    kept = net.node("Unsqueeze", net.node("Cast", "mask", to=TensorProto.BOOL), net.integers(1, 2))
    bias = net.node("Where", kept, net.constant(0), net.constant(np.finfo(np.float32).min))
    for layer in range(layers):
        scores = net.node("MatMul", by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        scores = net.node(
            "Add", net.node("Mul", scores, net.constant((width / heads) ** -0.5)), bias
        )
        mixed = net.node("MatMul", net.node("Softmax", scores), by_head(x, 0, 2, 1, 3))
        mixed = net.node(
            "Reshape", net.node("Transpose", mixed, perm=[0, 2, 1, 3]), net.integers(0, 0, -1)
        )
        x = normal(net.node("Add", dense(net, mixed, width, width), x))
        wide = net.node("Gelu", dense(net, x, width, 4 * width))
        x = normal(
            net.node("Add", dense(net, wide, 4 * width, width), x), "y" * (layer == layers - 1)
        )
    shape = ["batch", "length"]
    return finish(
        net, [helper.make_tensor_value_info(n, TensorProto.INT64, shape) for n in ["ids", "mask"]]
    )
