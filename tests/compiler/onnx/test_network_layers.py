"""The forms of convolution, pooling, recurrence and control flow that ONNX's own cases lack."""

import numpy as np
import onnxruntime
import pytest
from nodes import Node, f32, floats, ints, name_of, quantized

from support.inference import RefusedError, assert_agrees, parse_model, range_error, run_model

ROUNDING = 1e-5  # Of the range of an output: sums that cancel have no useful relative error.

IMAGE = floats(2, 4, 7, 9)
FILTERS = floats(6, 4, 3, 3)
REGIONS = f32([0, 0, 8, 6], [2.5, 1, 3, 1.5], [-3, -2, 12, 9], [5, 5, 2, 2])
REGION_IMAGES = ints(1, 0, 1, 0)
QUERIES, KEYS = floats(2, 4, 3, 8), floats(2, 2, 6, 8)


def recurrent(op, opset, gates, *more, lengths=(5, 2, 3), **attributes):
    """Both directions, over sequences of unequal lengths, from a given state."""
    rows = gates * 4
    weights = floats(2, rows, 6), floats(2, rows, 4), floats(2, 2 * rows)
    operands = floats(5, 3, 6), *weights, np.array(lengths, np.int32), floats(2, 3, 4), *more
    attributes = {"direction": "bidirectional", "hidden_size": 4, **attributes}
    return Node(op, opset, *operands, outputs=3 if op == "LSTM" else 2, **attributes)


def assert_like_onnx_runtime(daemon, model, inputs):
    references = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for actual, expected in zip(run_model(daemon, model, inputs), references, strict=True):
        if expected.dtype == np.float32 and expected.size:
            assert actual.dtype == expected.dtype
            assert range_error(actual, expected) < ROUNDING
        else:
            assert_agrees(actual, expected)


UNEVEN = {"dilations": [2, 1], "strides": [3, 2], "pads": [1, 0, 2, 1]}
OVERHANGING = {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1}

LAYERS = {
    "grouped": Node("Conv", 11, IMAGE, floats(6, 2, 3, 2), floats(6), group=2, **UNEVEN),
    "depthwise": Node(
        "Conv", 7, IMAGE, floats(8, 1, 3, 3), group=4, strides=[2, 2], auto_pad="SAME_LOWER"
    ),
    "1-D": Node("Conv", 11, floats(2, 3, 11), floats(4, 3, 4), auto_pad="SAME_UPPER"),
    "3-D": Node("Conv", 11, floats(1, 2, 4, 5, 6), floats(3, 2, 2, 3, 2), pads=[1] * 6),
    "empty batch": Node("Conv", 11, IMAGE[:0], FILTERS),
    "transposed": Node(
        "ConvTranspose", 11, IMAGE, floats(4, 3, 3, 2), group=2, output_padding=[1, 0], **UNEVEN
    ),
    "quantised": Node(
        "ConvInteger",
        10,
        quantized(np.uint8, 2, 4, 7, 9),
        quantized(np.uint8, 4, 1, 3, 3),
        np.uint8(9),
        np.uint8(100),
        group=4,
        pads=[1] * 4,
    ),
    "column-major peaks": Node("MaxPool", 12, IMAGE, storage_order=1, outputs=2, **OVERHANGING),
    "overhang": Node("AveragePool", 19, IMAGE, count_include_pad=1, **OVERHANGING),
    "unpooled to an odd size": Node(
        "MaxUnpool", 11, f32([[5, 6]]), ints([[1, 2]]), [1, 1, 5], kernel_shape=[2], strides=[2]
    ),
    "old resize": Node("Resize", 10, IMAGE, f32(1, 1, 0.6, 2.5)),
    "aligned corners": Node(
        "Resize",
        19,
        IMAGE,
        None,
        f32(1, 1, 4 / 7 + 1e-8, 2),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    "region peaks": Node(
        "MaxRoiPool", 1, IMAGE, np.c_[f32(*REGION_IMAGES), REGIONS], pooled_shape=[2, 3]
    ),
    "ragged blocks": Node(
        "QuantizeLinear", 21, IMAGE, floats(2, 4, 7, 3) ** 2, axis=-1, block_size=4
    ),
    "peepholes": recurrent("LSTM", 14, 4, -floats(2, 3, 4), floats(2, 12)),
    "clipped": recurrent("GRU", 7, 3, clip=0.7, linear_before_reset=1),
    "activations": recurrent(
        "RNN", 14, 1, activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.1, 0.3]
    ),
}


@pytest.mark.parametrize("node", LAYERS.values(), ids=LAYERS.keys())
def test_layer_agrees_with_onnx_runtime(daemon, node):
    assert_like_onnx_runtime(daemon, node.model, node.inputs)


def test_a_long_fourier_transform_is_split_correctly(daemon):
    signal = floats(2, 1200, 2)
    [actual] = Node("DFT", 20, signal).run(daemon)
    expected = np.fft.fft(signal.astype(np.float64).view(np.complex128), axis=1).view(np.float64)
    assert range_error(actual, expected) < ROUNDING


def test_a_query_that_sees_no_key_gives_zeros(daemon):
    """With one valid key, only the last of three causal queries reaches it."""
    node = Node("Attention", 24, QUERIES, KEYS, KEYS, None, None, None, ints(1, 1), is_causal=1)
    expected = np.zeros_like(QUERIES)
    expected[:, :, 2] = KEYS[:, :, 0].repeat(2, axis=1)
    assert_agrees(node.run(daemon)[0], expected)


DOUBLING = """
doubling (float[3] x, float limit) => (float[3] y, float[trips] sums) {
    first = ReduceSum <keepdims = 0> (x)
    start = Less (first, limit)
    y, sums = Loop ("", start, x) <body = trip (int64 i, bool going, float[3] before)
                                        => (bool again, float[3] after, float sum) {
        after = Add (before, before)
        sum = ReduceSum <keepdims = 0> (after)
        again = Less (sum, limit)
    }>
}"""


@pytest.mark.parametrize(("limit", "trips"), [(0, 0), (7, 1), (100, 5)])
def test_a_loop_ends_when_its_data_say_so(daemon, limit, trips):
    x = f32(1, 2, 3)
    y, sums = run_model(daemon, parse_model(DOUBLING), {"x": x, "limit": np.float32(limit)})
    assert_agrees(y, x * 2**trips)
    assert_agrees(sums, f32(*(12 * 2**trip for trip in range(trips))))


NESTED = """
nested (float[4,3] rows, float[3] step, int64 count) => (float[3] y, float[4,3] trail) {
    y, trail = Scan (step, rows) <
        num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
        body = row_body (float[3] total, float[3] row) => (float[3] next, float[3] shown) {
            next = Loop (count, "", total) <body = trip (int64 i, bool going, float[3] before)
                                                  => (bool again, float[3] after) {
                again = Identity (going)
                peak = ReduceMax <keepdims = 0> (before)
                bar = ReduceMax <keepdims = 0> (row)
                is_low = Less (peak, bar)
                after = If (is_low) <
                    then_branch = up () => (float[3] raised) { raised = Add (before, row) },
                    else_branch = down () => (float[3] lowered) { lowered = Sub (before, step) }>
            }>
            shown = Identity (next)
        }>
}"""


def test_nested_graphs_see_the_values_around_them(daemon):
    inputs = {"rows": floats(4, 3) ** 2, "step": f32(0.5, 0.25, 1), "count": np.array(3)}
    assert_like_onnx_runtime(daemon, parse_model(NESTED), inputs)


REFUSED = [
    (Node("Conv", 11, IMAGE, FILTERS, strides=[0, 1]), "strides holds 0"),
    (Node("Conv", 11, IMAGE, FILTERS, dilations=[1 << 62, 1]), "dilations holds"),
    (Node("Conv", 11, IMAGE, FILTERS, pads=[1, 1]), "pads has 2 values, not 4"),
    (Node("Conv", 11, IMAGE, FILTERS, group=0), "group is 0"),
    (Node("Conv", 11, IMAGE, FILTERS, group=2), "channels differ"),
    (Node("Conv", 11, IMAGE, FILTERS, kernel_shape=[2, 2]), "kernel_shape differs"),
    (Node("Conv", 11, IMAGE, FILTERS, dilations=[4, 1]), "window is larger"),
    (Node("Conv", 11, IMAGE, FILTERS, floats(5)), "sizes differ"),
    (Node("ConvTranspose", 11, IMAGE, floats(4, 1, 3, 3), group=0), "into 0 groups"),
    (Node("Col2Im", 18, floats(1, 4, 5), [3, 3], [2, 2]), "one column per block"),
    (Node("MaxPool", 12, IMAGE), "kernel is missing"),
    (Node("MaxPool", 12, floats(3, 3), kernel_shape=[2]), "not .batch,channels"),
    (Node("AveragePool", 19, IMAGE, kernel_shape=[2, 2], auto_pad="SAME"), "not one of"),
    (Node("GlobalLpPool", 2, IMAGE, p=0), "must be positive"),
    (Node("Resize", 19, IMAGE), "either scales or sizes"),
    (Node("Resize", 19, IMAGE, None, f32(1, 1, np.nan, 1)), "out of range"),
    (Node("Resize", 19, IMAGE, None, None, [2, 4, 7, 1 << 40]), "cannot be resized"),
    (Node("RoiAlign", 16, IMAGE, REGIONS, REGION_IMAGES, output_width=0), "must be positive"),
    (Node("QuantizeLinear", 21, IMAGE, IMAGE, block_size=2), "one value per block"),
    (Node("Attention", 23, KEYS, QUERIES, QUERIES), "2 heads of queries cannot share 4"),
    (Node("Attention", 23, *[KEYS[0]] * 3, q_num_heads=0, kv_num_heads=0), "into 0 heads"),
    (recurrent("LSTM", 14, 3), "needs the second"),
    (recurrent("RNN", 14, 1, activations=["Tanh", "Swish"]), "not an activation"),
    (recurrent("GRU", 7, 3, clip=0.7, linear_before_reset=1, lengths=(5, 6, 1)), "index 6 is out"),
    (Node("DFT", 20, floats(1, 8, 1), np.int64(0)), "a length of 0"),
    (Node("STFT", 17, floats(1, 8, 1), np.int64(0)), "a length of 0"),
]


@pytest.mark.parametrize(("node", "reason"), REFUSED, ids=name_of)
def test_is_refused_with_its_reason(daemon, node, reason):
    with pytest.raises(RefusedError, match=reason):
        node.run(daemon)


def test_an_output_shape_pads_what_is_unpooled(daemon):
    """MaxUnpool follows the specification here. ONNX Runtime's indices count in the output."""
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    node = Node("MaxUnpool", 11, f32([[[7]]]), ints([[[2]]]), [1, 1, 3, 3], **window)
    np.testing.assert_array_equal(node.run(daemon)[0], [[[[0, 0, 0], [7, 0, 0], [0, 0, 0]]]])
