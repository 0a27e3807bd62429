"""Where ONNX's specification is silent, cld gives ONNX Runtime's answer."""

import itertools

import numpy as np
import pytest
from nodes import Node, assert_like_onnx_runtime, f32, floats, name_of, run_onnx_runtime

from support.inference import RefusedError, parse_model, run_model

INF, NAN = np.inf, np.nan
X = floats(2, 4)
WITH_NANS = f32([1, NAN, 3, 3, NAN], [NAN, 1, 3, 0, 0], [-INF, NAN, -INF, NAN, NAN], [NAN] * 5)
SHORT_IMAGE = floats(1, 2, 2, 4)
OVERHANGING = {"kernel_shape": [3, 2], "strides": [2, 2]}
STRADDLING = {"kernel_shape": [2], "dilations": [3], "pads": [1, 1]}
SPARSE = {"kernel_shape": [2], "strides": [6]}

NODES = [
    # Empty tensors
    Node("Concat", 13, floats(0, 0), X, axis=0),
    Node("Concat", 13, X, floats(5, 0), X, axis=-1),
    Node("Concat", 13, floats(0, 0), floats(0, 3), axis=0),
    Node("ReduceMean", 18, floats(2, 0), [1]),
    Node("Squeeze", 13, floats(1, 3, 1), []),
    # Ranks other than the specified ones
    Node("ReduceSum", 13, np.float32(3), [0]),
    Node("ArgMax", 13, np.float32(3)),
    Node("Gemm", 13, floats(4), floats(4, 3)),
    Node("PRelu", 16, floats(4), X),
    Node("Compress", 11, X, np.array([[True], [False], [True]]), axis=1),
    # Surplus and invalid settings
    Node("Squeeze", 13, floats(1, 3, 1), [0, 0]),
    Node("Compress", 11, X, np.ones(11, bool)),
    Node("LayerNormalization", 17, X, floats(4), stash_type=0),
    Node("Dropout", 11, X, outputs=2),
    Node("AffineGrid", 20, floats(1, 2, 3), [1, 1, 1, 3], align_corners=1),
    # NaN and infinity
    *[
        Node(op, 13, x, axis=axis, select_last_index=last)
        for op, last in itertools.product(["ArgMax", "ArgMin"], [0, 1])
        for x, axis in [(WITH_NANS, 1), (WITH_NANS.T.copy(), 0)]
    ],
    Node("Hardmax", 13, WITH_NANS[:2, :4].copy()),
    Node("TopK", 11, WITH_NANS, [1], outputs=2),
    Node("Clip", 13, f32(-INF, 1, INF, NAN), np.float32(NAN), np.float32(NAN)),
    *[
        Node("Clip", 13, np.array([-INF, 1, INF], dtype))
        for dtype in [np.float16, np.float32, np.float64]
    ],
    # Windows
    Node("MaxPool", 19, SHORT_IMAGE, outputs=2, **OVERHANGING),
    Node("MaxPool", 19, SHORT_IMAGE, kernel_shape=[3, 2]),
    Node("LpPool", 18, SHORT_IMAGE, **OVERHANGING),
    *[
        Node("AveragePool", opset, SHORT_IMAGE, count_include_pad=pad, ceil_mode=up, **OVERHANGING)
        for opset, pad, up in itertools.product([11, 19], [0, 1], [0, 1])
    ],
    Node("MaxPool", 19, floats(1, 1, 2), **STRADDLING),
    Node("AveragePool", 19, floats(1, 1, 2), **STRADDLING),
    Node("MaxPool", 19, floats(1, 1, 4, 4), auto_pad="VALID", ceil_mode=1, **OVERHANGING),
    Node("AveragePool", 19, floats(1, 2, 11), auto_pad="SAME_UPPER", **SPARSE),
    Node("LpPool", 18, floats(1, 2, 12), auto_pad="SAME_LOWER", **SPARSE),
]


@pytest.mark.parametrize("node", NODES, ids=name_of)
def test_node(daemon, node):
    for port in node.model.graph.input:  # ONNX Runtime is stricter about shapes known at load.
        port.type.tensor_type.ClearField("shape")
    assert_like_onnx_runtime(daemon, node.model, node.inputs)


def test_concat_refuses_an_empty_piece_that_would_leave_a_gap(daemon):
    with pytest.raises(RefusedError, match="sizes differ"):
        Node("Concat", 13, floats(0, 3), floats(2, 3), axis=1).run(daemon)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("lengths", [[0, 3, 1], [0, 0, 0]], ids=str)
def test_a_sequence_of_length_zero_ends_in_zeros(daemon, op, gates, lengths):
    states = [floats(2, 3, 2)] * (2 if op == "LSTM" else 1)
    weights = [floats(2, 2 * gates, 2), floats(2, 2 * gates, 2), floats(2, 4 * gates)]
    operands = [floats(3, 3, 2), *weights, np.array(lengths, np.int32), *states]
    node = Node(
        op, 14, *operands, outputs=1 + len(states), hidden_size=2, direction="bidirectional"
    )
    outputs = node.run(daemon)
    assert not any(state[:, 0].any() for state in outputs[1:])
    for actual, expected in zip(outputs, run_onnx_runtime(node.model, node.inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(("number", "flag"), [*itertools.product(["", "[1]"], repeat=2)])
@pytest.mark.parametrize("fed", [(), (1,)], ids=str)
def test_a_loop_gives_its_body_the_declared_ranks(daemon, number, flag, fed):
    model = parse_model(f"""
        g (int64[] trips, bool[] go, float[2] x) => (float[] y, int64[] numbers, bool[] flags) {{
            y, numbers, flags = Loop<body = b (int64{number} i, bool{flag} c, float[2] v)
                => (bool[] next, float[2] w, int64[] j, bool[] d) {{
                next = Identity(c)  w = Add(v, v)  j = Identity(i)  d = Not(c)
            }}>(trips, go, x)
        }}""")
    inputs = {"trips": np.full(fed, 3), "go": np.full(fed, True), "x": floats(2)}
    assert_like_onnx_runtime(daemon, model, inputs)


@pytest.mark.parametrize("row", ["Neg(table)", "Gather(rows, i)", "Cast<to = 1>(i)"])
def test_a_loop_of_no_trips_gives_empty_outputs_of_the_right_rank(daemon, row):
    model = parse_model(f"""
        g (int64 trips, float[0,3] rows, float[2,3] table) => (float[] y, int64[] z)
        <bool go = {{1}}> {{
            y, z = Loop<body = b (int64 i, bool c) => (bool next, float[] v, int64[] w) {{
                next = Identity(c)  v = {row}  w = Shape(table)
            }}>(trips, go)
        }}""")
    inputs = {"trips": np.array(0), "rows": floats(0, 3), "table": floats(2, 3)}
    assert_like_onnx_runtime(daemon, model, inputs)


def test_a_body_that_cannot_run_does_not_fail_a_loop_of_no_trips(daemon):
    model = parse_model("""
        g (int64 trips, float[2] x) => (float[] y) <bool go = {1}, int64[1] seven = {7}> {
            y = Loop<body = b (int64 i, bool c) => (bool next, float[] v) {
                next = Identity(c)  v = Reshape(x, seven)
            }>(trips, go)
        }""")
    [y] = run_model(daemon, model, {"trips": np.array(0), "x": floats(2)})
    assert y.shape == (0,)


@pytest.mark.parametrize(("declared", "shape"), [("", (3, 1)), ("[1]", (3,))], ids=str)
def test_a_scan_gives_its_outputs_the_declared_ranks(daemon, declared, shape):
    model = parse_model(f"""
        g (float[] x) => (float[] y) {{
            y = Scan<num_scan_inputs = 1, body = b (float[] v) => (float{declared} w) {{
                w = Neg(v)
            }}>(x)
        }}""")
    assert_like_onnx_runtime(daemon, model, {"x": floats(*shape)})


@pytest.mark.parametrize("shape", [(1,), (1, 1), (4,)], ids=str)
def test_an_input_declared_as_a_scalar_takes_any_shape(daemon, shape):
    model = parse_model(
        "g (float[2,4] x, float s) => (float[] y, float z) { y = Mul(x, s) z = Neg(s) }"
    )
    assert_like_onnx_runtime(daemon, model, {"x": X, "s": floats(*shape)})


def test_outputs_may_be_listed_twice(daemon):
    model = parse_model("""
        g (float[2] x) => (float[2] y, float[2] x, float[2] k, float[2] y, float[2] x, float[2] k)
        <float[2] k = {1, 2}> { y = Neg(x) }""")
    assert_like_onnx_runtime(daemon, model, {"x": floats(2)})


MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resizes(attributes, targets):
    """A model that resizes one row to each target: a length, or a float for a scale."""
    constants, steps = [], []
    for i, target in enumerate(targets):
        is_scale = isinstance(target, float)
        constants.append(f"{'float' if is_scale else 'int64'}[4] t{i} = {{1, 1, 1, {target}}}")
        steps.append(f"y{i} = Resize<{attributes}>(x, , {'' if is_scale else ', '}t{i})")
    return parse_model(f"""
        g (float[1,1,1,N] x) => (float[] y) <{", ".join(constants)}> {{
            {" ".join(steps)}
            y = Concat<axis = 3>({", ".join(f"y{i}" for i in range(len(targets)))})
        }}""")


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_breaks_ties_alike(daemon, mapping, rounding):
    attributes = f'coordinate_transformation_mode = "{mapping}", nearest_mode = "{rounding}"'
    model = resizes(attributes, [1, 3, 6, 14, 30, 39, 0.3, 0.5, 0.7, 2.5])
    assert_like_onnx_runtime(
        daemon, model, {"x": np.arange(20, dtype=np.float32).reshape(1, 1, 1, -1)}
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scale", [0.5, 0.6, 1.7])
def test_aligned_corners_stay_in_the_corners(daemon, mode, scale):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "align_corners"'
    model, x = resizes(attributes, [scale]), np.arange(1, 8, dtype=np.float32).reshape(1, 1, 1, -1)
    [y] = run_model(daemon, model, {"x": x})
    assert y.ravel()[[0, -1]].tolist() == [1, 7]
    assert_like_onnx_runtime(daemon, model, {"x": x})


def test_a_crop_with_no_region_takes_the_whole_image(daemon):
    mapping = {"coordinate_transformation_mode": "tf_crop_and_resize"}
    node = Node(
        "Resize", 19, floats(1, 1, 2, 3), None, None, [1, 1, 3, 6], mode="linear", **mapping
    )
    assert_like_onnx_runtime(daemon, node.model, node.inputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize("antialias", [0, 1])
def test_resized_integers_round_alike(daemon, dtype, antialias):
    """Doubling has weights that are exact, so only the rule of rounding decides."""
    x = (floats(1, 1, 5, 6) * 50).astype(np.int32).astype(dtype)
    node = Node("Resize", 19, x, None, None, [1, 1, 10, 12], mode="linear", antialias=antialias)
    [expected] = run_onnx_runtime(node.model, node.inputs)
    np.testing.assert_array_equal(node.run(daemon)[0], expected, strict=True)


def test_a_flat_image_of_integers_keeps_its_level(daemon):
    levels = np.arange(256, dtype=np.uint8).reshape(1, -1, 1, 1)
    x = np.tile(levels, (1, 1, 5, 7))
    [y] = Node("Resize", 19, x, None, None, [1, 256, 13, 11], mode="linear").run(daemon)
    assert (y == levels).all()


@pytest.mark.parametrize("shape", [(2, 16), (2, 16, 1), (2, 16, 2)], ids=str)
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft_takes_a_signal_of_any_form(daemon, shape, onesided):
    x, window = floats(*shape), floats(6)
    node = Node("STFT", 17, x, np.int64(3), window, onesided=onesided)
    [y] = node.run(daemon)
    assert y.shape == run_onnx_runtime(node.model, node.inputs)[0].shape
    signal = x.astype(np.float64).reshape(2, 16, -1)
    signal = signal @ np.array([1, 1j])[: signal.shape[-1]]
    frames = np.lib.stride_tricks.sliding_window_view(signal, 6, axis=1)[:, ::3]
    exact = np.fft.fft(frames * window)[..., : y.shape[2]]
    np.testing.assert_allclose(y @ np.array([1, 1j]), exact, atol=1e-6)


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("samples", ["constant", "alternating", "loud"])
def test_a_phase_by_division_is_finite_where_bins_cancel(daemon, kind, samples):
    """Exporters spell atan2 as Atan(im / re), which is NaN for a bin of exactly 0."""
    model = parse_model(f"""
        g ({kind}[1,N] x) => ({kind}[] phase)
        <int64 step = {{5}}, int64 length = {{20}}, int64 zero = {{0}}, int64 one = {{1}}> {{
            bins = STFT(x, step, , length)
            re = Gather<axis = -1>(bins, zero)  im = Gather<axis = -1>(bins, one)
            slope = Div(im, re)  phase = Atan(slope)
        }}""")
    x = {"constant": [0.01, 0.01], "alternating": [1, -1], "loud": [1000, 1000]}[samples]
    x = np.tile(np.array(x, np.float32 if kind == "float" else np.float16), (1, 30))
    [phase] = run_model(daemon, model, {"x": x})
    assert phase.shape == (1, 9, 11)
    assert np.isfinite(phase).all()


def test_the_spectrum_of_silence_is_zero(daemon):
    node = Node("STFT", 17, np.zeros((1, 40), np.float32), np.int64(5), None, np.int64(20))
    assert not node.run(daemon)[0].any()
