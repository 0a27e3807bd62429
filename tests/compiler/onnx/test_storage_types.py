"""Floats of 8 bits or fewer and integers of 2 or 4, against ml_dtypes and ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from nodes import assert_like_onnx_runtime, floats, run_onnx_runtime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from support.inference import RefusedError, parse_model, run_model

FLOAT8 = ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"]
FINITE_FLOATS = ["float4e2m1", "float6e2m3", "float6e3m2"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
TYPES = [*FLOAT8, "float8e8m0", *FINITE_FLOATS, *INTEGERS]


def number_of(name):
    return getattr(TensorProto, name.upper())


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(number_of(name))


def all_values(name):
    bits = int(re.search(r"\d", name)[0])
    return np.arange(1 << bits, dtype=np.uint8).view(dtype_of(name))


def some_values(name, *shape):
    return np.random.default_rng(shape).choice(all_values(name), shape)


def model_of(text, opset=28, **constants):
    model = parse_model(text, opset)
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def assert_same(actual, expected):
    """Equal numbers, where the sign of a zero counts."""
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


# Casts


@pytest.mark.parametrize("name", TYPES)
def test_every_code_is_decoded(daemon, name):
    model = model_of(f"g ({name}[N] x) => (y) {{ y = Cast<to=1>(x) }}")
    assert_same(run_model(daemon, model, {"x": all_values(name)})[0], all_values(name))


def hard_cases(name, dtype=np.float32):
    """Each value of the type, each point halfway between two, and the neighbours of those."""
    values = all_values(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    beyond = values[-1] * np.array([1.03125, 1.0625, 15 / 14, 8 / 7, 2])
    with np.errstate(over="ignore"):
        x = np.r_[values, (values[1:] + values[:-1]) / 2, beyond, -beyond].astype(dtype)
    near = np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(-np.inf))
    return np.concatenate([x, *near, np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)])


def round_trip(name, attributes="", source="float", opset=28):
    return model_of(
        f"""g ({source}[N] x) => (float[N] y) {{
            codes = Cast<to={number_of(name)}{attributes}>(x)
            y = Cast<to=1>(codes)
        }}""",
        opset,
    )


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOAT8 + FINITE_FLOATS)
def test_floats_round_to_the_nearest_even(daemon, name, saturate):
    x = hard_cases(name)
    largest = float(ml_dtypes.finfo(dtype_of(name)).max)
    expected = (np.clip(x, -largest, largest) if saturate else x).astype(dtype_of(name))
    [y] = run_model(daemon, round_trip(name, f", saturate={saturate}"), {"x": x})
    assert_same(y, expected)


def test_f64_is_rounded_once(daemon):
    x = np.array([1.0625 + 2**-40, 1.0625, 1.1875 - 2**-40, 1.1875, -1e300, 1e-300, np.nan])
    [y] = run_model(daemon, round_trip("float8e4m3fn", source="double"), {"x": x})
    assert_same(y, np.array([1.125, 1, 1.125, 1.25, -448, 0, np.nan]))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_are_like_onnx_runtime(daemon, mode, saturate):
    x = hard_cases("float8e8m0")
    x = x[~np.signbit(x)]
    model = round_trip("float8e8m0", f', saturate={saturate}, round_mode="{mode}"', opset=25)
    assert_same(run_model(daemon, model, {"x": x})[0], run_onnx_runtime(model, {"x": x})[0])


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_are_like_onnx_runtime(daemon, name):
    x = np.r_[np.arange(-20, 20, 0.25), 300, 1e6].astype(np.float32)
    assert_like_onnx_runtime(daemon, round_trip(name, opset=25), {"x": x})


def test_an_output_holds_codes(daemon):
    model = model_of("g (int32[N] x, int4[1] like) => (int4[N] y) { y = CastLike(x, like) }")
    x = np.arange(-20, 20, dtype=np.int32)
    [y] = run_model(daemon, model, {"x": x, "like": some_values("int4", 1)})
    np.testing.assert_array_equal(y.view(np.uint8), x % 16)


# Constants


def encodings(name, values):
    """The same tensor in each of the ways that a file can hold it."""
    raw = numpy_helper.from_array(values, "w")
    typed = helper.make_tensor("w", number_of(name), values.shape, values.ravel())
    assert not typed.raw_data
    return {"raw": raw, "typed": typed, "external": raw}


@pytest.mark.parametrize("name", ["int4", "uint2", "float6e2m3", "float8e4m3fn"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3), (7, 1001)], ids=str)
def test_constants(daemon, tmp_path, name, shape):
    values = some_values(name, *shape)
    for way, tensor in encodings(name, np.asarray(values)).items():
        model = model_of(f"g () => ({name}[] y) {{ y = Identity(w) }}")
        model.graph.initializer.append(tensor)
        path = tmp_path / f"{way}.onnx"
        onnx.save(model, path, save_as_external_data=way == "external", size_threshold=0)
        assert_same(run_model(daemon, path, {})[0], np.asarray(values))


@pytest.mark.parametrize("name", ["int4", "float6e2m3"])
def test_sparse_constants(daemon, name):
    values, positions = some_values(name, 7), np.arange(7) * 13
    model = model_of(f"g () => ({name}[] y) {{ y = Identity(w) }}")
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(positions)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [100]))
    expected = np.zeros(100, dtype_of(name))
    expected[positions] = values
    assert_same(run_model(daemon, model, {})[0], expected)


@pytest.mark.parametrize("field", [{"raw_data": bytes(5)}, {"int32_data": [0] * 5}], ids=list)
def test_unpacked_data_is_refused(daemon, field):
    model = model_of("g () => (y) { y = Cast<to=1>(w) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.INT4, dims=[5], **field)
    with pytest.raises(RefusedError, match='"w" has 5 bytes, and its shape needs 3'):
        run_model(daemon, model, {})


# Quantisation


@pytest.mark.parametrize(
    ("name", "scales", "attributes"),
    [
        ("int4", (5, 3), "<axis=1, block_size=16>"),
        ("uint4", (3, 37), "<axis=0, block_size=2>"),
        ("int2", (5,), "<axis=0>"),
        ("float8e4m3fn", (), ""),
    ],
)
def test_quantisation_is_like_onnx_runtime(daemon, name, scales, attributes):
    zero = some_values(name, *scales) if name in INTEGERS else np.zeros(scales, dtype_of(name))
    model = model_of(
        f"""g (float[5,37] x) => (y) {{
            q = QuantizeLinear{attributes}(x, scale, zero)
            y = DequantizeLinear{attributes}(q, scale, zero)
        }}""",
        25,
        scale=np.asarray(abs(floats(*scales)) / 4 + 0.1, np.float32),
        zero=zero,
    )
    assert_like_onnx_runtime(daemon, model, {"x": floats(5, 37) * 2})


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def test_4_bit_weights_from_the_quantiser_of_onnx_runtime(daemon, tmp_path):
    inputs, path = {"x": floats(4, 33)}, tmp_path / "model.onnx"
    model = model_of(
        "g (float[4,33] x) => (float[4,7] y) { y = MatMul(x, w) }", 21, w=floats(33, 7)
    )
    quantization.quantize_static(
        model, path, Samples(inputs), weight_type=quantization.QuantType.QInt4, per_channel=True
    )
    model = onnx.load(path)
    assert TensorProto.INT4 in {tensor.data_type for tensor in model.graph.initializer}
    assert_like_onnx_runtime(daemon, model, inputs)


def test_microscaling_weights(daemon):
    weights, scales = some_values("float4e2m1", 4, 64), all_values("float8e8m0")[120:128]
    model = model_of(
        "g () => (y) { y = DequantizeLinear<axis=1, block_size=32, output_dtype=1>(w, scale) }",
        w=weights,
        scale=scales.reshape(4, 2),
    )
    expected = weights.astype(np.float32) * scales.astype(np.float32).repeat(32).reshape(4, 64)
    assert_same(run_model(daemon, model, {})[0], expected)


def test_a_product_of_8_bit_floats(daemon):
    dtype = dtype_of("float8e4m3fn")
    a, b = np.round(floats(3, 20) * 2).astype(dtype), np.round(floats(20, 5) * 2).astype(dtype)
    model = model_of(
        """g (float8e4m3fn[3,20] a) => (float8e4m3fn[3,5] y) <float s = {0.25}> {
            y = QLinearMatMul(a, s, zero, b, s, zero, s, zero)
        }""",
        b=b,
        zero=np.zeros((), dtype),
    )
    expected = (a.astype(np.float32) @ b.astype(np.float32) / 4).astype(dtype)
    assert_same(run_model(daemon, model, {"a": a})[0], expected)


# Other operators


def test_codes_are_moved_unchanged(daemon):
    x = some_values("float8e5m2", 4, 6)
    model = model_of("""g (float8e5m2[4,6] x) => (float8e5m2[] y)
        <int64[4] pads = {1, 0, 0, 2}, int64[3] rows = {3, 0, 6}> {
        swapped = Transpose(x)
        padded = Pad(swapped, pads)
        y = Gather(padded, rows)
    }""")
    expected = np.pad(x.view(np.uint8).T, [(1, 0), (0, 2)])[[3, 0, 6]]
    np.testing.assert_array_equal(run_model(daemon, model, {"x": x})[0].view(np.uint8), expected)


def test_a_loop_carries_codes(daemon):
    x = some_values("int4", 3, 3)
    model = model_of("""g (int4[3,3] x, int64 trips) => (int4[] last, int4[] all) <bool yes = {1}> {
        last, all = Loop(trips, yes, x) <body = f (int64 i, bool go, int4[3,3] before)
                                                => (bool on, int4[3,3] after, int4[3,3] item) {
            on = Identity(go)
            after = Transpose(before)
            item = Identity(before)
        }>
    }""")
    last, every = run_model(daemon, model, {"x": x, "trips": np.array(101)})
    assert_same(last, x.T)
    assert_same(every, np.stack([x, x.T] * 51)[:101])


def test_nan_and_infinity_are_found(daemon):
    x = all_values("float8e5m2")
    model = model_of("g (float8e5m2[N] x) => (nan, inf) { nan = IsNaN(x) inf = IsInf(x) }")
    np.testing.assert_array_equal(run_model(daemon, model, {"x": x}), [np.isnan(x), np.isinf(x)])


REFUSALS = {
    "y = Add(x, x)": "i4 has no arithmetic",
    "y = Less(x, x)": "i4 has no arithmetic",
    "y = ReduceMax(x)": "i4 has no arithmetic",
    "y = MatMul(x, x)": "i4 has no arithmetic",
    "y = CumSum(x, one)": "i4 has no arithmetic",
    "y, i = TopK(x, one)": "i4 has no arithmetic",
    'y = ScatterElements<reduction="add">(x, at, x)': "i4 has no arithmetic",
    "y = ConstantOfShape(x)": "i4 cannot give a size",
    "y = BitCast<to=2>(x)": "i4 and u8 differ in size",
}


@pytest.mark.parametrize("body", REFUSALS)
def test_codes_are_never_taken_for_numbers(daemon, body):
    model = model_of(f"""g (int4[2,2] x) => (y)
        <int64[1] one = {{1}}, int64[2,2] at = {{0, 0, 1, 1}}> {{ {body} }}""")
    with pytest.raises(RefusedError, match=REFUSALS[body]):
        run_model(daemon, model, {"x": some_values("int4", 2, 2)})


def test_a_file_of_codes_is_not_taken_for_bytes(daemon):
    model = model_of("g (uint8[2] x) => (y) { y = Identity(x) }")
    with pytest.raises(RefusedError, match='holds a storage type, and input "x" is u8'):
        run_model(daemon, model, {"x": some_values("int4", 2)})
