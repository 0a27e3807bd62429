"""cld.InferenceSession, with ONNX Runtime as the judge of its behaviour."""

import pickle
import queue
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from python_package import X, cld, connect

from support.daemon import PATIENCE
from support.inference import assert_agrees, parse_model

MODEL = """
g (float[N, 3] x, int64[?] picks, float[3] bias) => (float[N, 3] shifted, float[?, 3] picked)
<float[3] bias = {1, 2, 3}> {
    shifted = Add(x, bias)
    picked = Gather(shifted, picks)
}
"""
FEED = {"x": X, "picks": np.array([1, 1, 0])}
TYPES = ["bool", "float16", "float32", "float64"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(autouse=True)
def _socket(daemon, monkeypatch):
    monkeypatch.setenv("CLD_SOCKET", str(daemon.socket))


@pytest.fixture
def model(tmp_path):
    model = parse_model(MODEL)
    onnx.helper.set_model_props(model, {"task": "shifting"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def identity(dtype):
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, element, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", "x", "y")], "g", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 20)]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def test_a_run_is_not_swayed_by_the_inputs_of_the_one_before():
    session = cld.InferenceSession(identity(np.float32))
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    for x in square, square + 1, square.T, square.ravel(), square[:0], square[1, 1, ...], square:
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x, strict=True)
        for feed, words in [
            ({"x": x.astype(np.int32)}, "is i32"),
            ({"x": x.astype(np.complex64)}, "complex64"),
            ({"z": x}, 'no input "z"'),
            ({"x": x, "z": x}, 'no input "z"'),
        ]:
            with pytest.raises(cld.Error, match=words):
                session.run(None, feed)


def test_the_same_code_runs_on_both(model):
    def use(runtime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The provider's tests may have added theirs to ONNX Runtime's list.
        providers = (
            runtime.get_available_providers() if runtime is cld else ["CPUExecutionProvider"]
        )
        session = runtime.InferenceSession(str(model), sess_options=options, providers=providers)
        assert session.get_providers() == providers
        ports = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        results = [
            *session.run(None, FEED),
            *session.run([], FEED),
            *session.run(["picked", "shifted"], FEED, runtime.RunOptions()),
            *session.run(output_names=["picked"], input_feed={**FEED, "bias": X[1]}),
            *session.run(None, {"x": [[1, 2, 3]], "picks": [0]}),
        ]
        return list(map(described, ports)), session.get_modelmeta().custom_metadata_map, results

    (*ours, results), (*theirs, expected) = use(cld), use(onnxruntime)
    assert ours == theirs
    for actual, wanted in zip(results, expected, strict=True):
        assert_agrees(actual, wanted)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_is_named_alike_and_comes_back(dtype):
    session, judge = (r.InferenceSession(identity(dtype)) for r in (cld, onnxruntime))
    assert described(session.get_inputs()) == described(judge.get_inputs())
    assert_agrees(session.run(None, {"x": X.astype(dtype)})[0], X.astype(dtype))


def test_bfloat16():
    x = X.astype(ml_dtypes.bfloat16)
    session = cld.InferenceSession(identity(x.dtype))
    assert session.get_inputs()[0].type == "tensor(bfloat16)"
    assert_agrees(session.run(None, {"x": x})[0], x)


@pytest.mark.parametrize("name", ["int4", "float8e5m2", "float8e8m0"])
def test_storage_types(name):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
    x = np.resize([1, 2, 4], X.shape).astype(dtype)
    session = cld.InferenceSession(identity(x.dtype))
    assert session.get_inputs()[0].type == f"tensor({name})"
    assert_agrees(session.run(None, {"x": x})[0], x)


class Foreign:
    """A tensor of another library: it speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_of_any_layout():
    session = cld.InferenceSession(identity("float32"))
    large = np.arange(300 * 200, dtype=np.float32).reshape(300, 200)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1)
    arrays = [X.T, X[::-1, ::2], np.broadcast_to(X, (2, 2, 3)), X.astype(">f4"), unaligned]
    arrays += [X[:0], X[0, 1], np.array(X[0, 1]), large, large.T[::-1]]
    for x in arrays:
        assert_agrees(session.run(None, {"x": x})[0], np.array(x, np.float32))
    for x in X, X.T:
        assert_agrees(session.run(None, {"x": Foreign(x)})[0], x)


def test_results_are_the_callers_own():
    session = cld.InferenceSession(identity("float32"))
    results = [session.run(None, {"x": np.full(50000, n, np.float32)})[0] for n in range(4)]
    for n, result in enumerate(results):
        result += 1
        assert (result == n + 1).all()


@pytest.mark.parametrize(
    ("names", "feed", "kind", "words"),
    [
        (None, {"x": X}, ValueError, "picks"),
        (None, {**FEED, "other": X}, cld.InvalidError, "other"),
        (None, {**FEED, "x\0": X}, cld.InvalidError, "NUL"),
        (None, {**FEED, 7: X}, TypeError, "7"),
        (None, {**FEED, "x": X.astype(np.float64)}, cld.InvalidError, "f64"),
        (None, {**FEED, "x": X.T}, cld.InvalidError, r"\[3,2\]"),
        (None, {**FEED, "x": X.astype(np.complex64)}, cld.UnsupportedError, "complex64"),
        (None, {**FEED, "x": None}, cld.UnsupportedError, "object"),
        (["absent"], FEED, cld.InvalidError, 'no output "absent"'),
    ],
)
def test_a_bad_run_says_why_and_harms_nothing(model, names, feed, kind, words):
    session = cld.InferenceSession(model)
    with pytest.raises(kind, match=words):
        session.run(names, feed)
    assert_agrees(session.run(["shifted"], FEED)[0], X + np.float32([1, 2, 3]))


def test_failures_to_open_say_why(model, tmp_path, monkeypatch):
    with pytest.raises(cld.InvalidError, match=r"absent\.onnx"):
        cld.InferenceSession(tmp_path / "absent.onnx")
    unknown = parse_model("g (float x) => (float y) { y = Levitate(x) }").SerializeToString()
    with pytest.raises(cld.UnsupportedError, match="Levitate") as refused:
        cld.InferenceSession(unknown)
    assert not refused.value.can_retry

    monkeypatch.setenv("CLD_SOCKET", str(tmp_path / "none"))
    with pytest.raises(cld.DisconnectedError, match="no cld daemon at") as absent:
        cld.InferenceSession(model)
    copy = pickle.loads(pickle.dumps(absent.value))  # As a pool of processes passes it on.
    assert (type(copy), str(copy), copy.can_retry) == (cld.DisconnectedError, str(absent.value), 1)


def test_no_silent_fall_to_the_cpu(daemon, model):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cld.InferenceSession(model, providers=providers[1:])
        cld.InferenceSession(model, providers=providers[1])
        on_cpu = cld.InferenceSession(model, providers=providers).program.device.kind == "cpu"
    assert ["CUDAExecutionProvider" in str(one.message) for one in caught] == [True] * on_cpu
    with pytest.warns(RuntimeWarning, match="abacus"):
        connect(daemon, device="abacus")
    with pytest.raises(cld.Error, match="abacus"):
        connect(daemon, device="abacus", require_device=True)


def test_deterministic_compute_is_honoured(daemon, model):
    options = onnxruntime.SessionOptions()
    options.use_deterministic_compute = True
    digests = [cld.InferenceSession(model, given).program.digest for given in (options, None)]
    assert digests[0] == connect(daemon).load(model, deterministic=True).digest != digests[1]


def test_run_async(model):
    session, calls = cld.InferenceSession(model), queue.Queue()
    session.run_async(["shifted"], FEED, lambda *given: calls.put(given), "first")
    (shifted,), *rest = calls.get(timeout=PATIENCE)
    assert_agrees(shifted, X + np.float32([1, 2, 3]))
    assert rest == ["first", ""]
    session.run_async(None, {"x": X}, lambda *given: calls.put(given), "second")
    outputs, user_data, error = calls.get(timeout=PATIENCE)
    assert (outputs, user_data, "picks" in error) == ([], "second", True)
