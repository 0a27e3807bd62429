"""The interpreter gives the results of the kernels that it stands in for."""

import itertools
import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from random_graphs import RandomGraph

from support import Daemon
from support.inference import RefusedError, parse_model, range_error, run_model

WHOLES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.fixture(scope="module", params=["auto", "gpu"])
def interpreting(request, kernel_cache):
    config = f"interpreter = always\nkernels = {request.param}\nmatmul = native"
    with Daemon(cache_dir=kernel_cache, config=config) as daemon:
        yield daemon


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def model_of(body, feeds, outputs):
    names = {"float32": "float"}
    ports = [f"{names.get(x.dtype.name, x.dtype)}{list(x.shape)} {n}" for n, x in feeds.items()]
    model = parse_model(f"test ({', '.join(ports)}) => (float unused) {{ {body} }}", opset=23)
    model.graph.output.pop()
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    return model


def interpret(daemon, model, feeds, tmp_path):
    """The model's outputs. Only packing may have a kernel of its own."""
    onnx.save(model, tmp_path / "model.onnx")
    plan = daemon.cldctl("explain", tmp_path / "model.onnx", "--plan").stdout
    kinds = set(re.findall(r"^ *\d+  (\w+)", plan, re.MULTILINE))
    assert kinds - {"pack"} == {"interpreter"}
    return run_model(daemon, model, feeds)


def expected_of(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_graphs(interpreting, seed):
    graph = RandomGraph(seed)
    model = graph.model()
    outputs = run_model(interpreting, model, graph.feeds)
    for actual, expected in zip(outputs, expected_of(model, graph.feeds), strict=True):
        assert range_error(actual, expected) <= 1e-4 or np.abs(actual - expected).max() <= 1e-5


IMAGE = floats(2, 8, 9, 11)
MASK = np.where(floats(5, 37) > 0.5, -np.inf, floats(1, 37)).astype(np.float32)
MASK[3] = -np.inf
LAYERS = {
    "product": ("t = MatMul(a, b) y = Add(t, c)", floats(7, 19), floats(19, 75), floats(75)),
    "one row": ("y = Gemm<transB=1>(a, b)", floats(1, 40), floats(21, 40)),
    "prologues, before and in a loop": (
        """s = Softmax(a) p = MatMul(s, b) n = Constant<value_int=6>()
        y = Loop<body = trip (int64 i, bool go, float[1, 24] x) => (bool on, float[1, 24] z) {
            on = Identity(go) e = Softmax(x) z = MatMul(e, b)
        }>(n, "", p)""",
        floats(1, 24),
        floats(24, 24),
    ),
    "one column": ("y = MatMul(a, b)", floats(3, 20, 9), floats(3, 9, 1)),
    "batches": ("y = MatMul(a, b)", floats(2, 1, 3, 6, 5), floats(4, 1, 5, 18)),
    "deep, in parts": ("y = MatMul(a, b)", floats(6, 5000), floats(5000, 9)),
    "columns split unevenly": (
        "p = MatMul(a, b) s = Constant<value_ints=[6, 4, 5]>() r = Reshape(p, s) y = Transpose(r)",
        floats(6, 7),
        floats(7, 20),
    ),
    "convolution": (
        "y = Conv<pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]>(a, b, c)",
        *(IMAGE, floats(20, 8, 3, 2), floats(20)),
    ),
    "photo": ("y = Conv<pads=[1, 1, 1, 1]>(a, b)", floats(1, 3, 6, 7), floats(5, 3, 3, 3)),
    "deep convolution": ("y = Conv<pads=[2, 2]>(a, b)", floats(1, 300, 7), floats(6, 300, 5)),
    "grouped": ("y = Conv<group=2, pads=[1, 1, 1, 1]>(a, b)", IMAGE, floats(8, 4, 3, 3)),
    "depthwise": (
        "y = Conv<group=20, pads=[2, 1, 2, 1]>(a, b)",
        *(floats(2, 20, 5, 6), floats(20, 1, 5, 3)),
    ),
    "attention": (
        "y = Attention(a, b, c)",
        *(floats(2, 3, 1, 20), floats(2, 3, 37, 20), floats(2, 3, 37, 24)),
    ),
    "masked attention": (
        "y = Attention(a, b, b, c)",
        *(floats(2, 3, 5, 20), floats(2, 3, 37, 20), MASK),
    ),
    "attention to huge values": (
        """keys = Transpose<perm=[0, 2, 1]>(b)  s = MatMul(a, keys)
           p = Softmax(s)  y = MatMul(p, c)""",
        *(floats(2, 5, 20) / 9, floats(2, 37, 20), 5e37 * abs(floats(2, 37, 24))),
    ),
    "attention below its filler": (
        """keys = Transpose<perm=[0, 2, 1]>(b)  s = MatMul(a, keys)
           filler = Constant<value_float=-1e9>()  t = Where(c, s, filler)
           p = Softmax(t)  y = MatMul(p, b)""",
        *(-1e9 * abs(floats(2, 5, 20)), abs(floats(2, 37, 20)), floats(5, 37) > 0),
    ),
    "softmax": ("y = Softmax<axis=1>(a)", IMAGE),
    "layer norm": ("y = LayerNormalization(a, b)", IMAGE, floats(11)),
    "total": ("y = ReduceSum(a)", np.abs(floats(30001)) + 100),
    "pooling": ("y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)", IMAGE),
    "gather": ("y = Gather<axis=3>(a, b)", IMAGE, np.array([10, -11, 3])),
    "dynamic quantisation": (
        """t = Neg(a)  q, s, z = DynamicQuantizeLinear(t)  sums = MatMulInteger(q, b, z)
           f = Cast<to=1>(sums)  codes, y, zero = DynamicQuantizeLinear(f)""",
        *(floats(5, 37), (40 * floats(37, 21)).astype(np.int8)),
    ),
    "range of an input": ("y, s, z = DynamicQuantizeLinear(a)", IMAGE),
    "int8 convolution": (
        "z = Constant<value=uint8 {9}>()  y = ConvInteger<pads=[1, 1, 1, 1]>(a, b, z)",
        *(
            (40 * abs(floats(2, 5, 6, 7))).astype(np.uint8),
            (40 * abs(floats(19, 5, 3, 3))).astype(np.uint8),
        ),
    ),
    "integer product": (
        "y = MatMul(a, b)",
        *((99 * floats(5, 48)).astype(np.int32), (99 * floats(48, 20)).astype(np.int32)),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(interpreting, tmp_path, name):
    body, *operands = LAYERS[name]
    feeds = dict(zip("abc", operands, strict=False))
    model = model_of(body, feeds, ["y"])
    (actual,) = interpret(interpreting, model, feeds, tmp_path)
    assert range_error(actual, expected_of(model, feeds)[0]) <= 1e-5


def test_products_of_f16(interpreting, tmp_path):
    a, b = floats(9, 33).astype(np.float16), floats(33, 21).astype(np.float16)
    feeds = {"a": a, "b": b}
    (y,) = interpret(interpreting, model_of("y = MatMul(a, b)", feeds, ["y"]), feeds, tmp_path)
    assert range_error(y, a.astype(np.float32) @ b.astype(np.float32)) <= 2**-11


def test_a_sum_keeps_infinities(interpreting, tmp_path):
    feeds = {"a": np.float32([[1, np.inf, 2], [3e38, 3e38, 1], [np.inf, -np.inf, 0], [1, 2, 3]])}
    model = model_of("one = Constant<value_ints=[1]>() y = ReduceSum(a, one)", feeds, ["y"])
    (y,) = interpret(interpreting, model, feeds, tmp_path)
    np.testing.assert_array_equal(y[:, 0], [np.inf, np.inf, np.nan, 6])


@pytest.mark.parametrize("kind", WHOLES)
def test_integers_wrap_and_convert_as_their_type_does(interpreting, tmp_path, kind):
    limits = np.iinfo(kind)
    edges = [limits.min, limits.max, limits.max // 2 + 1, limits.min // 3, 0, 1, 7]
    a, b = np.array(list(itertools.product(edges, repeat=2)), kind).T
    b = np.where(b == 0, 3, b).astype(kind)
    # Each result is halved, which would show any bits beyond its type's.
    results = {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "Max": np.maximum(a, b),
        "BitwiseXor": a ^ b,
    }
    body = "".join(f"{op}0 = {op}(a, b) {op}1 = Div({op}0, two) " for op in results)
    expected = {f"{op}1": (x - np.fmod(x, 2)) // 2 for op, x in results.items()}
    body += "below = Less(a, b) "
    expected["below"] = a < b
    for to in [*WHOLES, "bool", "float32"]:
        number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))
        body += f"as_{to} = Cast<to={number}>(a) real_{to} = Cast<to=1>(as_{to}) "
        expected[f"real_{to}"] = a.astype(to).astype(np.float32)
    feeds = {"a": a.copy(), "b": b, "two": np.array([2], kind)}
    outputs = interpret(interpreting, model_of(body, feeds, expected), feeds, tmp_path)
    for actual, (name, wanted) in zip(outputs, expected.items(), strict=True):
        np.testing.assert_array_equal(actual, wanted, name)


def test_floats_convert_to_each_type(interpreting, tmp_path):
    a = np.abs(floats(21)) * 40
    a[0] = 0
    kinds = [*WHOLES, "bool", "float16"]
    numbers = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in kinds]
    body = "".join(f"y{number} = Cast<to={number}>(a) " for number in numbers)
    model = model_of(body, {"a": a}, [f"y{number}" for number in numbers])
    outputs = interpret(interpreting, model, {"a": a}, tmp_path)
    for actual, kind in zip(outputs, kinds, strict=True):
        np.testing.assert_array_equal(actual, a.astype(kind), kind)


def test_storage_types_are_loaded_converted_and_stored(interpreting, tmp_path):
    feeds = {"a": (floats(5, 21) * 3).astype(ml_dtypes.int4), "b": floats(5, 21)}
    body = "t = Cast<to=1>(a) s = Add(t, b) y = Cast<to=17>(s) z = Cast<to=1>(y)"
    model = model_of(body, feeds, ["y", "z"])
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT8E4M3FN
    expected = (feeds["a"].astype(np.float32) + feeds["b"]).astype(ml_dtypes.float8_e4m3fn)
    for actual in interpret(interpreting, model, feeds, tmp_path):
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_an_index_out_of_range_names_its_node(interpreting, tmp_path):
    feeds = {"a": floats(5, 20), "b": np.array([1, 2]), "c": np.array([0, 20])}
    model = model_of("t = Gather(a, b) y = Gather<axis=1>(t, c)", feeds, ["y"])
    model.graph.node[1].name = "second"
    with pytest.raises(RefusedError, match=r'Gather "second": index 20 is out of .* size 20'):
        interpret(interpreting, model, feeds, tmp_path)
