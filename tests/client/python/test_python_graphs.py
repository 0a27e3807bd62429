"""Graphs, resident tensors and names, from Python."""

import pickle

import numpy as np
import onnx
import pytest
from python_package import X, cld, connect, doubler

from support import wait_until
from support.inference import assert_agrees, parse_model

W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def client(daemon):
    return connect(daemon)


def test_operators_mean_what_numpys_do(client):
    def formulas(x):
        return [
            x @ W + W[0],
            W.T @ x.transpose(),
            (1 - x) * 0.5 / (2 + abs(-x)) - 3 / (x + 1) + 2 * x**2 + 2**x,
            (x < 2).astype("int32") + (x <= 2).astype("int32") * 2,
            (x > 2).astype("int32") + (x >= 2).astype("int32") * 2,
            (x == 2).astype("int32") + (x != X[::-1] - 3).astype("int32") * 2,
            x.sum() + x.mean(0) + x.sum((0, 1)) + x.mean(-1, keepdims=True) + x.sum(()),
            x.reshape([3, -1, 1]).transpose([1, 2, 0]),
            x.astype(np.float16) * 0.25,
            x.astype(np.int64) + 2**40 + 1,
        ]

    graph = client.graph()
    x = graph.input("x", np.float32, ["rows", 3])
    for index, value in enumerate([*formulas(x), (x - 2).relu().softmax(0)]):
        graph.output(str(index), value)
    powers = np.exp(np.maximum(X - 2, 0))
    results = graph.load().run({"x": X})
    for actual, wanted in zip(
        results.values(), [*formulas(X), powers / powers.sum(0)], strict=True
    ):
        assert_agrees(actual, wanted)


def test_a_fraction_is_not_cut_to_an_integer(client):
    graph = client.graph()
    graph.output("y", graph.input("x", "int32") * 0.5)
    with pytest.raises(cld.Error, match=r"the number 0\.5"):
        graph.load().run({"x": np.int32([4])})


def test_any_operator_with_any_attribute(client):
    graph = client.graph()
    x = graph.input("x", shape=X.shape)
    values, places = graph.node("TopK", [x, [1]], {"axis": 1, "largest": False}, outputs=2)
    outputs = {
        "values": (values, X[:, :1]),
        "places": (places, np.zeros((2, 1), np.int64)),
        "clipped": (graph.op("Clip", x, None, 2.0), np.minimum(X, 2)),
        "old": (graph.node("Squeeze", [values], {"axes": [1]}, opset=11)[0], X[:, 0]),
        "text": (graph.op("Einsum", x, equation="ij->ji"), X.T),
        "floats": (graph.op("Constant", value_floats=[1, 0.5]), np.float32([1, 0.5])),
        "tensor": (graph.op("ConstantOfShape", [2], value=np.int8([7])), np.int8([7, 7])),
    }
    for name, (value, _) in outputs.items():
        graph.output(name, value)
    results = graph.load().run({"x": X})
    for name, (_, wanted) in outputs.items():
        assert_agrees(results[name], wanted)


def test_blocks(client):
    graph = client.graph()
    x = graph.input("x", shape=X.shape)
    with graph.block() as body:
        _, going, total = graph.input("", "int64"), graph.input("", bool), graph.input("")
        graph.output("", going)
        graph.output("", total + x)
    graph.output("y", graph.op("Loop", 2, True, x, body=body))
    assert_agrees(graph.load().run({"x": X})["y"], 3 * X)


def test_a_model_inside_a_graph(client, tmp_path):
    model = parse_model("g (float[2, 3] a, float[2, 3] b) => (float[2, 3] c) { c = Sub(a, b) }")
    onnx.save(model, tmp_path / "model.onnx")
    graph = client.graph()
    (c,) = graph.add_onnx(tmp_path / "model.onnx", {"a": graph.input("x") * 3}, ["c"])
    graph.output("y", -c)
    assert_agrees(graph.load().run({"x": X, "b": X})["y"], -2 * X)


def test_mistakes_leave_the_graph_sound(client):
    graph = client.graph()
    x, stranger = graph.input("x"), client.graph().input("x")
    for kind, words, mistake in [
        (cld.InvalidError, "another", lambda: x + stranger),
        (cld.InvalidError, "need names", lambda: graph.output("", x)),
        (cld.InvalidError, "need names", lambda: graph.op("", x)),
        (cld.InvalidError, "open dimension", lambda: graph.input("z", shape=[-2])),
        (cld.InvalidError, "f32, f16", lambda: graph.load(precision="f8")),
        (cld.InvalidError, "auto, declared, off", lambda: graph.load(batching="on")),
        (cld.UnsupportedError, "str", lambda: graph.constant("text")),
        (TypeError, "axis", lambda: graph.op("Softmax", x, axis={})),
        (TypeError, "precission", lambda: graph.load(precission="f16")),
        (TypeError, "not known until", lambda: bool(x > 0)),
        (TypeError, "in each process", lambda: pickle.dumps(doubler(client))),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    graph.output("y", x + x)
    assert_agrees(graph.load().run({"x": X})["y"], 2 * X)


def test_a_program_describes_itself_and_takes_options(client, daemon):
    graph = client.graph()
    graph.output("y", -graph.input("x", "int64", [None, "length", 3]))
    program = graph.load()
    assert program.inputs == (cld.Port("x", "int64", (None, "length", 3), False),)
    assert program.outputs == (cld.Port("y", "int64", (None, None, 3), False),)
    assert program.device == client.devices[0]
    choices = [{"precision": "f16"}, {"batching": "off"}, {"pad": "length"}]
    choices += [{"pad": "length", "fill": {"x": 1}}, {"deterministic": True}, {"device": 0}]
    assert len({graph.load(**options).digest for options in choices}) == len(choices)

    def plans():
        return daemon.status()["workers"][0]["plans"]

    before = plans()
    program.prepare({"x": [1, 77, 3]})
    assert plans() > before
    with pytest.raises(cld.InvalidError, match='no input "z"'):
        program.prepare({"z": [1]})


def test_explain(client):
    graph = client.graph()
    x = graph.input("x")
    graph.output("y", graph.op("Exp", x) + graph.op("Exp", x))
    program, shapes = graph.load(), {"x": [5]}
    final, plan = program.explain(shapes, graph=True), program.explain(shapes, plan=True)
    assert program.explain(shapes) == final + plan
    assert (program.explain(shapes, after="lower").count("exp"), final.count("exp")) == (2, 1)
    assert "Kernel 0" in program.explain(shapes, kernels=True)
    with pytest.raises(cld.InvalidError, match='no pass "levitate"; the passes are lower, '):
        program.explain(shapes, after="levitate")


def test_tensors_stay_on_the_device(client):
    program, state = doubler(client), client.tensor(X)
    assert (state.dtype, state.shape, state.device) == (X.dtype, X.shape, program.device)
    jobs = [program.submit({"x": state}, {"y": state}) for _ in range(3)]
    assert_agrees(state.submit_read().result(), 8 * X)
    assert [job.result() for job in jobs] == [{}] * 3

    other = client.zeros(X.shape)
    assert_agrees(np.asarray(other), 0 * X)
    other.write(state)
    assert_agrees(program.run({"x": other})["y"], 16 * X)
    with pytest.raises(cld.InvalidError):
        other.write(X.T)
    assert_agrees(other.read(), 8 * X)

    cache = client.zeros([0, 3], resizable=True)
    program.run({"x": X}, {"y": cache})
    assert_agrees(cache.read(), 2 * X)


def test_names(client, daemon):
    other, frame = connect(daemon), client.tensor(X)
    doubler(client).publish("python doubler")
    frame.publish("python frame", "read")
    session = cld.InferenceSession(other.open_program("python doubler"))
    assert_agrees(session.run(None, {"x": other.open_tensor("python frame")})[0], 2 * X)
    client.unpublish("python doubler")
    with pytest.raises(cld.InvalidError, match="python doubler"):
        other.open_program("python doubler")


def test_another_accounts_name_needs_its_owner(start_daemon, tmp_path):
    daemon = start_daemon(config=f"[tenant shop]\nsocket = {tmp_path}/s")
    shop, other = cld.Client(tmp_path / "s"), connect(daemon)
    frame = shop.tensor(X)
    frame.publish("frame", "read")
    doubler(shop).publish("doubler", "read")
    with pytest.raises(cld.InvalidError, match="the owner tenant:shop"):
        other.open_program("doubler")
    program = other.open_program("doubler", owner="tenant:shop")
    assert_agrees(program.run({"x": other.open_tensor("frame", owner="tenant:shop")})["y"], 2 * X)
    with pytest.raises(cld.InvalidError, match="and the owner 7"):
        other.unpublish("doubler", owner=7)
    other.unpublish("doubler", owner="tenant:shop")
    with pytest.raises(cld.InvalidError, match="nothing has the name"):
        shop.open_program("doubler")


def test_objects_are_freed_with_their_last_reference(daemon):
    def held():
        clients = [one for one in daemon.status()["clients"] if one["label"] == "tidy"]
        return [(one["programs"], one["tensors"]) for one in clients]

    client = connect(daemon, label="tidy")
    program, tensor = doubler(client), client.tensor(X)
    del client
    program.submit({"x": tensor}).result()
    assert held() == [(1, 1)]
    del tensor
    wait_until(lambda: held() == [(1, 0)], "the tensor to go")
    del program
    wait_until(lambda: not held(), "the connection to close")
