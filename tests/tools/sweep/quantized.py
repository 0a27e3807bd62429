"""Random layers, as ONNX Runtime's quantisers write them."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support.inference import Array
from tools.sweep import layers
from tools.sweep.case import Case, Dice, Feeds, case_of

logging.disable(logging.WARNING)  # The quantisers report on every node.


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def lopsided(dice: Dice, x: Array) -> Array:
    """Numbers of one sign put a zero point at the end of its type."""
    return dice.one_of(x, x, abs(x), -abs(x))


def float_layer(dice: Dice) -> Case:
    if dice.chance(0.5):
        return layers.convolution(dice)
    rows, depth, columns = dice.size(1500), dice.size(3000), dice.size(1500)
    x = lopsided(dice, dice.numbers(dice.between(1, 2), rows, depth))
    weights = lopsided(dice, dice.numbers(depth, columns, scale=depth**-0.5))
    return case_of("p = MatMul(x, w) y = Add(p, b)", {"x": x}, w=weights, b=dice.numbers(columns))


def int8(dice: Dice) -> Case:
    layer, form = float_layer(dice), dice.one_of(QuantFormat.QDQ, QuantFormat.QOperator, "dynamic")
    signed, unsigned = QuantType.QInt8, QuantType.QUInt8
    activations, weights = dice.one_of((unsigned, signed), (signed, signed), (unsigned, unsigned))
    if form == "dynamic":
        activations = unsigned
    options = {"weight_type": weights, "per_channel": dice.chance(0.5)}
    if form == QuantFormat.QOperator and weights == unsigned:
        options["per_channel"] = False  # ONNX Runtime's QLinearConv takes only one zero point.
    with tempfile.TemporaryDirectory() as folder:
        source, file = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(layer.model, source)
        if form == "dynamic":
            quantization.quantize_dynamic(source, file, **options)
        else:
            # Calibrating on smaller numbers makes the codes saturate.
            sample = {name: x * dice.one_of(1, 0.5) for name, x in layer.feeds.items()}
            quantization.quantize_static(
                source, file, Calibration(sample), form, activation_type=activations, **options
            )
        model = onnx.load(file)
    scales = "channel" if options["per_channel"] else "tensor"
    summary = f"{form}, {activations} by {weights}, per {scales}, {layer.summary}"
    return Case(summary, model, layer.feeds, rounds=True, may_saturate=activations != weights)


def blocks(dice: Dice) -> Case:
    rows = dice.one_of(1, dice.between(1, 33), dice.size(400))
    depth, columns = dice.size(5000), dice.size(2500)
    bits, block = dice.one_of(4, 4, 8), dice.one_of(16, 32, 32, 64, 128, 256)
    count = -(-depth // block)

    def codes(*shape: int) -> Array:
        return dice.random.integers(0, 256, shape, np.uint8)

    constants = {
        "w": codes(columns, count, block * bits // 8),
        "scales": dice.numbers(columns, count, scale=2.0**-bits * depth**-0.5),
    }
    if dice.chance(0.5):
        constants["zeros"] = codes(columns, -(-count * bits // 8))
    return case_of(
        f"""y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>
            (x, {", ".join(constants)})""",
        {"x": dice.numbers(rows, depth)},
        **constants,
    )
