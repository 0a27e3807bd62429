"""What ordinary code asks of ONNX Runtime besides a run, and a session's settings."""

import numpy as np
import onnx
import onnxruntime
import pytest
from python_package import X, cld, connect

from support.inference import parse_model

PROVIDER = "CldExecutionProvider"
MODEL = parse_model("g (float[?, ?] x) => (float[?, ?] y) { y = Identity(x) }").SerializeToString()


@pytest.fixture(autouse=True)
def _socket(daemon, monkeypatch):
    monkeypatch.setenv("CLD_SOCKET", str(daemon.socket))


def test_a_model_in_memory_is_checked_and_has_no_external_data(tmp_path, monkeypatch):
    for data, cause in (b"", "empty"), (b"text", "not an ONNX model"), (MODEL[:20], "cut off"):
        with pytest.raises(cld.InvalidError, match=f"a model in memory: .*{cause}"):
            cld.InferenceSession(data)
    model = parse_model("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cld.InvalidError, match="load the model by its path"):
        cld.InferenceSession((tmp_path / "model.onnx").read_bytes())


def fields(value):
    """The public attributes that are not methods. Members of enums give their name and number."""
    found = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return {
        name: (field.name, field.value) if hasattr(field, "value") else field
        for name, field in found.items()
        if not callable(field)
    }


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(kind):
    ours, theirs = (fields(getattr(runtime, kind)()) for runtime in (cld, onnxruntime))
    assert ours
    assert ours == {name: theirs[name] for name in ours}


@pytest.mark.parametrize("runtime", [cld, onnxruntime], ids=["cld", "onnxruntime"])
def test_the_calls_around_a_run(runtime, tmp_path):
    runtime.disable_telemetry_events()
    runtime.set_default_logger_severity(2)
    runtime.set_default_logger_verbosity(0)
    plugins = {PROVIDER} if runtime is onnxruntime else set()  # Other tests register the provider.
    assert set(runtime.get_available_providers()) - plugins <= set(runtime.get_all_providers())

    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("N", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    session = runtime.InferenceSession(path, options, disabled_optimizers=[], enable_fallback=0)
    session.disable_fallback()
    session.set_providers(session.get_providers(), list(session.get_provider_options().values()))

    kept = session.get_session_options()
    assert kept.intra_op_num_threads == 1
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="absent"):
        kept.get_session_config_entry("absent")
    assert list(session.get_provider_options()) == session.get_providers()
    assert session._model_path == str(path)
    assert runtime.InferenceSession(MODEL).get_session_options().intra_op_num_threads == 0
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X)


def test_get_device_tells_where_a_session_runs():
    on_cpu = cld.InferenceSession(MODEL).program.device.kind == "cpu"
    assert cld.get_device() == ("CPU" if on_cpu else "GPU")


@pytest.mark.parametrize("version", [None, 0, 300, -5])
def test_model_metadata_is_the_same(version, tmp_path):
    model = onnx.load_from_string(MODEL)
    if version is not None:
        model.model_version, model.producer_name, model.producer_version = version, "maker", "1"
        model.domain, model.doc_string, model.graph.doc_string = "org.example", "ü" * 200, "inner"
        onnx.helper.set_model_props(model, {"task": "none"})
    unknown_fields = b"\xa5\x06" + bytes(4) + b"\xa9\x06" + bytes(8)  # Of both fixed sizes.
    (path := tmp_path / "model.onnx").write_bytes(unknown_fields + model.SerializeToString())
    expected = fields(onnxruntime.InferenceSession(path).get_modelmeta())
    for source in path, path.read_bytes():
        assert fields(cld.InferenceSession(source).get_modelmeta()) == expected


@pytest.fixture(params=["keywords", "pairs", "lists", "environment"])
def open_with(request, monkeypatch):
    """Opens MODEL with settings, which it gives in each of the ways."""

    def open_session(**settings):
        if request.param == "keywords":
            return cld.InferenceSession(MODEL, **settings)
        if request.param == "pairs":
            return cld.InferenceSession(MODEL, providers=[(PROVIDER, settings)])
        if request.param == "lists":
            providers = ["CPUExecutionProvider", PROVIDER]
            return cld.InferenceSession(MODEL, None, providers, [{"other": 1}, settings])
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(f"CLD_{name.upper()}", str(value))
            return cld.InferenceSession(MODEL)

    return open_session


def test_precision_and_device_reach_the_daemon(open_with, daemon, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    session = open_with(precision="f16", device=0)
    half = connect(daemon).load(path, precision="f16")
    assert session.program.digest == half.digest != open_with().program.digest
    settings = {"priority": "normal", "precision": "f16", "device": "0"}
    assert session.get_provider_options() == {PROVIDER: settings}


def test_the_priority_reaches_every_run(open_with, start_daemon):
    socket = start_daemon(config="[everyone]\nhighest_priority = normal").socket
    session = open_with(priority="high", socket=socket)
    for x in X, X.T, X.tolist():  # Only the first takes the fast path.
        with pytest.raises(cld.DeniedError, match="priority"):
            session.run(None, {"x": x})
    session.set_providers([(PROVIDER, {"priority": "low"})])
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X)


@pytest.mark.parametrize(("name", "words"), [("priority", "low, high"), ("precision", "f32, f16")])
def test_a_bad_value_is_an_error(open_with, name, words):
    with pytest.raises(cld.InvalidError, match=f"(?i){name} is one of .*{words}, not 'best'"):
        open_with(**{name: "best"})


def test_settings_that_cannot_be_followed_are_not_passed_over():
    with pytest.raises(cld.Error, match="abacus"):
        cld.InferenceSession(MODEL, device="abacus")
    with pytest.warns(RuntimeWarning, match="no option 'priorty'"):
        session = cld.InferenceSession(MODEL, providers=[(PROVIDER, {"priorty": "low"})])
    with pytest.raises(cld.InvalidError, match="precision cannot be set"):
        session.set_providers([(PROVIDER, {"precision": "f16"})])
    with pytest.raises(cld.InvalidError, match="precision cannot be set"):
        cld.InferenceSession(session.program, precision="f16")


def test_a_keyword_comes_before_an_option_before_a_variable(monkeypatch):
    monkeypatch.setenv("CLD_PRIORITY", "best")
    providers = [(PROVIDER, {"priority": "low"})]
    for keywords, expected in ({}, "low"), ({"priority": "high"}, "high"):
        session = cld.InferenceSession(MODEL, providers=providers, **keywords)
        assert session.get_provider_options()[PROVIDER]["priority"] == expected
