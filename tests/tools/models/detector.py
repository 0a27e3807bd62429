"""An object detector in the shape of YOLOv8, with seeded random weights."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CLASSES = 8
BINS = 16  # Each side of a box is a distribution over distances, counted in cells.
STRIDES = [8, 16, 32]


class Network:
    """Builds layers. A value is its name, and `channels` is how many it has."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.channels = {"image": 3}

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def node(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        self.channels[output] = self.channels.get(inputs[0], 0)
        return output

    def concat(self, *parts: str) -> str:
        y = self.node("Concat", *parts, axis=1)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def halves(self, x: str) -> list[str]:
        names = [f"{x}.first", f"{x}.second"]
        self.nodes.append(helper.make_node("Split", [x], names, axis=1, num_outputs=2))
        self.channels |= dict.fromkeys(names, self.channels[x] // 2)
        return names

    def linear(
        self, x: str, channels: int, size: int = 1, stride: int = 1, gain: float = 1.5
    ) -> str:
        """The usual gain keeps the signal alive through the layers, so that scores do not tie."""
        shape = (channels, self.channels[x], size, size)
        weights = self.constant(self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape))
        bias = self.constant(self.random.normal(0, 0.1, channels))
        y = self.node("Conv", x, weights, bias, pads=[size // 2] * 4, strides=[stride] * 2)
        self.channels[y] = channels
        return y

    def conv(self, x: str, channels: int, size: int = 1, stride: int = 1) -> str:
        """A convolution followed by SiLU."""
        y = self.linear(x, channels, size, stride)
        return self.node("Mul", y, self.node("Sigmoid", y))

    def cross_stage(self, x: str, channels: int) -> str:
        first, second = self.halves(self.conv(x, channels))
        change = self.conv(self.conv(second, channels // 2, 3), channels // 2, 3)
        return self.conv(self.concat(first, second, self.node("Add", second, change)), channels)

    def pyramid_pool(self, x: str) -> str:
        pools = [self.conv(x, self.channels[x] // 2)]
        for _ in range(3):
            pools.append(self.node("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
        return self.conv(self.concat(*pools), self.channels[x])

    def upsample(self, x: str) -> str:
        mapping = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, "", self.constant([1, 1, 2, 2]), **mapping)


def features(net: Network, width: int) -> list[str]:
    """One map for each of STRIDES, mixed from the coarsest down and then back up."""
    x = net.conv("image", width, 3, 2)
    stages = []
    for channels in [2 * width, 4 * width, 8 * width, 16 * width]:
        x = net.cross_stage(net.conv(x, channels, 3, 2), channels)
        stages.append(x)
    maps = [*stages[1:3], net.pyramid_pool(x)]
    for i in [1, 0]:
        mixed = net.concat(net.upsample(maps[i + 1]), maps[i])
        maps[i] = net.cross_stage(mixed, net.channels[maps[i]])
    for i in [1, 2]:
        finer = net.conv(maps[i - 1], net.channels[maps[i - 1]], 3, 2)
        maps[i] = net.cross_stage(net.concat(finer, maps[i]), net.channels[maps[i]])
    return maps


def head(net: Network, maps: list[str], channels: int) -> str:
    """[1, channels, the cells of all maps]."""
    outputs = [net.linear(net.conv(x, net.channels[maps[0]], 3), channels) for x in maps]
    rows = [net.node("Reshape", y, net.integers(1, channels, -1)) for y in outputs]
    return net.node("Concat", *rows, axis=2)


def decode_boxes(net: Network, logits: str, size: int) -> str:
    """[1, cells, 4]: two corners, in pixels."""
    cells = [(y, x, stride) for stride in STRIDES for y, x in np.ndindex((size // stride,) * 2)]
    rows, columns, strides = np.transpose(cells)
    centres = net.constant(np.array([rows, columns] * 2) + 0.5)

    shares = net.node("Softmax", net.node("Reshape", logits, net.integers(1, 4, BINS, -1)), axis=2)
    distances = net.node("MatMul", net.constant(np.arange(BINS)), shares)
    offsets = net.node("Mul", distances, net.constant([[-1], [-1], [1], [1]]))
    corners = net.node("Mul", net.node("Add", centres, offsets), net.constant(strides))
    return net.node("Transpose", corners, perm=[0, 2, 1], output="boxes")


def detector(size: int, width: int) -> onnx.ModelProto:
    """From an `image` of [1, 3, size, size] to all boxes and scores, and those that are kept."""
    net = Network()
    maps = features(net, width)
    boxes = decode_boxes(net, head(net, maps, 4 * BINS), size)
    # Otherwise the best scores lie within a rounding of 1 and of each other, and tie.
    logits = net.node("Mul", head(net, maps, CLASSES), net.constant(0.125))
    scores = net.node("Sigmoid", logits, output="scores")
    limits = [net.integers(20), net.constant([0.45]), net.constant([0.5])]
    kept = net.node("NonMaxSuppression", boxes, scores, *limits, output="kept")
    cells = net.node("Gather", kept, net.constant(2, np.int64), axis=1)
    detections = net.node("Gather", boxes, cells, axis=1, output="detections")

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, size, size])
    outputs = map(helper.make_empty_tensor_value_info, [boxes, scores, kept, detections])
    graph = helper.make_graph(net.nodes, "detector", [image], list(outputs), net.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
