"""A session on the provider: its settings, memory, threads, forks and failures."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from provider_sessions import NAME, X, on_cld, parse

from support import wait_until
from support.daemon import PATIENCE
from support.remote import Keys

NEGATE = "g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }"


def negates(session, x=X):
    return np.array_equal(session.run(None, {"x": x})[0], -x)


def test_the_provider_comes_first(daemon):
    assert on_cld(daemon, NEGATE).get_providers() == [NAME, "CPUExecutionProvider"]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_element_types_and_scalars_pass_through(daemon, dtype):
    name = {"float64": "double"}.get(dtype, dtype)
    graph = f"g ({name} x) => ({name}[1] y) {{ y = Unsqueeze(x, axes) }}"
    session = on_cld(daemon, parse(graph, axes=np.array([0])))
    (y,) = session.run(None, {"x": np.array(1, dtype)})
    np.testing.assert_array_equal(y, np.ones(1, dtype), strict=True)


def test_weights_of_four_bits_are_taken(daemon, capfd):
    model = parse(
        "g (float[3, 67] x) => (float[3, 67] y) { w = DequantizeLinear(q, s)  y = Add(x, w) }",
        s=np.array(0.5, np.float32),
    )
    model.opset_import[0].version = 21
    codes = np.arange(201).reshape(3, 67) % 16 - 8
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, codes.shape, codes.flatten())
    )
    (y,) = on_cld(daemon, model).run(None, {"x": np.ones((3, 67), np.float32)})
    np.testing.assert_array_equal(y, 1 + codes / 2)
    assert capfd.readouterr().err == ""


REPLACEABLE = {
    "graph": "g (float[3] x) => (float[3] y) { n = Neg(x)  y = Sub(w, n) }",
    "captured": """g (float[3] x, bool c) => (float[3] y) { y = If(c) <
        then_branch = a () => (float[3] t) { t = Add(x, w) },
        else_branch = b () => (float[3] e) { e = Neg(x) }> }""",
    "subgraph": """g (float[3] x, bool c) => (float[3] y) { y = If(c) <
        then_branch = a () => (float[3] t) <float[3] w = {1, 1, 1}> { t = Add(x, w) },
        else_branch = b () => (float[3] e) { e = Neg(x) }> }""",
    "default": "g (float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }",
}


@pytest.mark.parametrize("place", REPLACEABLE)
def test_an_initializer_of_the_options_replaces_the_models(daemon, capfd, place):
    own = {} if place == "subgraph" else {"w": np.ones(3, np.float32)}
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 6, 7]))
    options = onnxruntime.SessionOptions()
    options.add_initializer("w", value)
    session = on_cld(daemon, parse(REPLACEABLE[place], **own), options)
    feeds = {"x": X[0]} | ({"c": np.array(True)} if "If" in REPLACEABLE[place] else {})
    np.testing.assert_array_equal(session.run(None, feeds)[0], X[0] + [5, 6, 7])
    assert ("add_initializer" in capfd.readouterr().err) == (place != "default")


def test_an_initializer_that_the_model_lacks_keeps_nothing_off_cld(daemon, capfd):
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 6, 7]))
    options = onnxruntime.SessionOptions()
    options.add_initializer("other", value)
    session = on_cld(daemon, parse(REPLACEABLE["graph"], w=np.ones(3, np.float32)), options)
    np.testing.assert_array_equal(session.run(None, {"x": X[0]})[0], X[0] + 1)
    assert capfd.readouterr().err == ""


def test_io_binding(daemon):
    session = on_cld(daemon, NEGATE)
    x = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    y = np.zeros_like(x)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, -x)

    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], x)

    binding.bind_output("y", "cpu", 0, np.float32, (1, 3), y.ctypes.data)
    with pytest.raises(Exception, match=r"(?i)shape"):
        session.run_with_iobinding(binding)


def test_threads_share_a_session_and_make_their_own(daemon):
    shared = on_cld(daemon, NEGATE)

    def work(number):
        own = on_cld(daemon, NEGATE)
        return all(negates(session, X + number) for session in [shared, own] * 25)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_on_both_sides_of_a_fork(daemon):
    session = on_cld(daemon, NEGATE)
    assert negates(session)

    def child(number):
        os._exit(not all(negates(session, X * number) for _ in range(20)))

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=child, args=[n], daemon=True) for n in range(3)]
    for process in children:
        process.start()
    assert all(negates(session) for _ in range(20))
    for process in children:
        process.join(PATIENCE)
    assert [process.exitcode for process in children] == [0] * 3


def test_a_session_outlives_its_daemon(start_daemon, tmp_path):
    path = tmp_path / "cld.sock"
    first = start_daemon(socket_path=path)
    w = np.arange(600, dtype=np.float32).reshape(3, 200)
    model = parse("g (float[2, 3] x) => (float[2, 200] y) { y = MatMul(x, w) }", w=w)
    session = on_cld(first, model)
    session.enable_fallback()
    session.run(None, {"x": X})
    first.kill()
    second = start_daemon(socket_path=path)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ w)

    second.stop()
    with pytest.raises(Exception, match=r"cld: .*cld\.sock"):
        session.run(None, {"x": X})
    start_daemon(socket_path=path)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ w)
    assert session.get_providers()[0] == NAME


def test_a_bad_input_fails_only_its_run(daemon):
    model = parse("g (int64[N] i) => (float[N, 3] y) { y = Gather(w, i) }", w=X)
    session = on_cld(daemon, model)
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*cld: Gather"):
        session.run(None, {"i": np.array([2])})
    np.testing.assert_array_equal(session.run(None, {"i": np.array([1])})[0], X[1:])


def test_a_session_gives_all_back(daemon):
    def own_clients():
        return sum(client["pid"] == os.getpid() for client in daemon.status()["clients"])

    before = own_clients()
    session = on_cld(daemon, NEGATE)
    assert negates(session)
    del session
    wait_until(lambda: own_clients() <= before, "the session's connection to close")


def resident_bytes(kind):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split(f"Rss{kind}:")[1].split()[0])


def test_the_client_keeps_no_copy_of_the_weights(daemon, tmp_path):
    layers = "  ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(64))
    weights = {f"w{n}": np.full((512, 512), n, np.float32) for n in range(64)}
    graph = f"g (float[1, 512] x0) => (float[1, 512] x64) {{ {layers} }}"
    onnx.save(parse(graph, **weights), tmp_path / "model.onnx")
    on_cld(daemon, NEGATE)
    before = resident_bytes("Anon")
    session = on_cld(daemon, tmp_path / "model.onnx")
    assert resident_bytes("Anon") - before < (64 << 20) / 8
    assert session.get_providers()[0] == NAME


def test_weights_that_are_inputs_travel_only_when_they_are_overridden(daemon, tmp_path):
    graph = "g (int64[1] i, float[4096, 4096] w) => (float[1, 4096] y) { y = Gather(w, i) }"
    w = np.arange(1 << 24, dtype=np.float32).reshape(4096, 4096)
    onnx.save(parse(graph, w=w), tmp_path / "model.onnx")
    on_cld(daemon, NEGATE)
    anonymous, shared = resident_bytes("Anon"), resident_bytes("Shmem")
    session, feed = on_cld(daemon, tmp_path / "model.onnx"), {"i": np.array([7])}
    np.testing.assert_array_equal(session.run(None, feed)[0], w[7:8])
    assert resident_bytes("Anon") - anonymous < 1.5 * w.nbytes
    assert resident_bytes("Shmem") - shared < w.nbytes / 2
    np.testing.assert_array_equal(session.run(None, {**feed, "w": -w})[0], -w[7:8])
    np.testing.assert_array_equal(session.run(None, feed)[0], w[7:8])


def test_the_priority_comes_from_an_option_or_the_environment(start_daemon, monkeypatch):
    daemon = start_daemon(config="[everyone]\nhighest_priority = normal")
    monkeypatch.setenv("CLD_PRIORITY", "high")
    with pytest.raises(Exception, match=r"cld: .*priority"):
        on_cld(daemon, NEGATE)
    assert negates(on_cld(daemon, NEGATE, priority="low"))


@pytest.mark.parametrize(
    ("settings", "variables", "message"),
    [
        ({"priority": "urgent"}, {}, 'priority is one of normal, low, high, not "urgent"'),
        ({}, {"CLD_PRECISION": "f8"}, 'CLD_PRECISION is one of f32, f16, not "f8"'),
        ({"prioritty": "low"}, {}, 'no option "prioritty"'),
        ({"device": "no such device"}, {}, "no such device"),
    ],
)
def test_a_wrong_setting_fails_the_session(daemon, monkeypatch, settings, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Exception, match=message):
        on_cld(daemon, NEGATE, **settings)


def test_a_context_model_is_refused(daemon):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ep.context_enable", "1")
    with pytest.raises(Exception, match="saves no context model"):
        on_cld(daemon, NEGATE, options)


def test_a_device_of_the_environment_that_is_absent_gets_a_warning(daemon, monkeypatch, capfd):
    monkeypatch.setenv("CLD_DEVICE", "no such device")
    assert negates(on_cld(daemon, NEGATE))
    assert capfd.readouterr().err.count("no such device") == 1


def test_the_precision_makes_another_program(start_daemon, monkeypatch):
    daemon = start_daemon()
    sessions = [on_cld(daemon, NEGATE), on_cld(daemon, NEGATE, precision="f32")]
    assert daemon.status()["workers"][0]["programs"] == 1
    monkeypatch.setenv("CLD_PRECISION", "f16")
    sessions += [on_cld(daemon, NEGATE), on_cld(daemon, NEGATE, precision="f16")]
    assert daemon.status()["workers"][0]["programs"] == 2


def test_a_daemon_over_tls(start_daemon, tmp_path, monkeypatch):
    keys = Keys(tmp_path)
    daemon = start_daemon(config=keys.config())
    variables = keys.env(daemon)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert negates(on_cld(daemon, NEGATE, socket=variables["CLD_SOCKET"]))


@pytest.mark.usefixtures("needs_a_disk")
def test_weights_leave_the_clients_memory_and_outlive_the_daemon(start_daemon, tmp_path):
    def memfds():
        links = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        return sum("memfd:cld-constants" in link for link in links)

    def looks_up():
        return session.run(None, {"x": np.array([5, -1])})[0].tolist() == [5, table[-1]]

    config = "weights_to_disk = 1ms\ninterpreter = never"
    daemon = start_daemon(config=config, socket_path=tmp_path / "s")
    table = np.arange(1 << 20, dtype=np.float32)
    others = memfds()
    session = on_cld(daemon, parse("g (int64[2] x) => (float[2] y) { y = Gather(t, x) }", t=table))
    wait_until(lambda: looks_up() and memfds() <= others, "the file")
    daemon.kill()
    start_daemon(config=config, socket_path=daemon.socket)
    assert looks_up()
