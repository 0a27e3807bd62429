"""ONNX files as exporters write them, and as they should not.

Most models here compute from constants, or repeat one sum, so that few kernels are compiled.
"""

import json
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

X = np.float32([1, 2, 3, 4])
WEIGHTS = np.float32([10, 20, 30, 40])
TRUE = numpy_helper.from_array(np.array(True), "true")


def port(name, element=TensorProto.FLOAT, shape=(4,)):
    return helper.make_tensor_value_info(name, element, shape)


def graph(nodes, inputs=(), outputs=("y",), initializers=(), **more):
    def ports(items):
        return [port(item) if isinstance(item, str) else item for item in items]

    return helper.make_graph(nodes, "test", ports(inputs), ports(outputs), initializers, **more)


def opsets(version=20):
    return [helper.make_opsetid("", version), helper.make_opsetid("local", 1)]


def model(nodes, initializers=(), inputs=("x",), outputs=("y",), **more):
    more.setdefault("opset_imports", opsets())
    return helper.make_model(graph(nodes, inputs, outputs, initializers), **more)


def adding(weights=None, **more):
    weights = weights or numpy_helper.from_array(WEIGHTS, "w")
    return model([node("Add", ["x", "w"], ["y"])], [weights], **more)


def function(name, nodes, inputs=("a",), outputs=("b",), version=20, **more):
    return helper.make_function("local", name, inputs, outputs, nodes, opsets(version), **more)


def call(name, inputs=("x",), outputs=("y",), **attributes):
    return node(name, inputs, outputs, domain="local", **attributes)


def referring(target, name, reference, kind):
    target.attribute.append(AttributeProto(name=name, ref_attr_name=reference, type=kind))
    return target


def external(location, dims=(4,), **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class Reader:
    """Gives cldctl a model: a message, the bytes of a file, or a path."""

    def __init__(self, daemon):
        self.daemon = daemon

    def save(self, source):
        if isinstance(source, Path):
            return source
        path = Path("model.onnx")
        path.write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
        return path

    def run(self, source, inputs=("x",)):
        bindings = [f"--input={name}=x.npy" for name in inputs]
        self.daemon.cldctl("run", self.save(source), *bindings, "--output", "y=y.npy")
        return np.load("y.npy")

    def inspect(self, source):
        return json.loads(
            self.daemon.cldctl("inspect", self.save(source), "--json", check=False).stdout
        )

    def refusal(self, source):
        described = self.inspect(source)
        return f"{described['status']}: {described['error']}"


@pytest.fixture
def reader(daemon, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    np.save("x.npy", X)
    return Reader(daemon)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


# Tensors


@pytest.mark.parametrize("raw", [False, True], ids=["typed", "raw"])
@pytest.mark.parametrize(
    "dtype", [*"?BbHhIiLlefd", ml_dtypes.bfloat16], ids=lambda t: np.dtype(t).name
)
def test_every_encoding(reader, dtype, raw):
    array = np.array([0, 1, -2, 100]).astype(dtype)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("y", element, [4], array.tobytes() if raw else array, raw=raw)
    result = reader.run(model([], [tensor], inputs=[], outputs=[port("y", element)]), inputs=[])
    assert result.tobytes() == array.tobytes()


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]], ids=["flat", "coordinates"])
@pytest.mark.parametrize("as_node", [False, True], ids=["initializer", "node"])
def test_sparse_tensors(reader, indices, as_node):
    values = numpy_helper.from_array(np.float32([5, 7]), "y")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 2])
    source = model([], inputs=[], outputs=[port("y", shape=[2, 2])])
    if as_node:
        source.graph.node.append(node("Constant", [], ["y"], sparse_value=sparse))
    else:
        source.graph.sparse_initializer.append(sparse)
    assert_equal(reader.run(source, inputs=[]), np.float32([[0, 5], [7, 0]]))


def test_an_initializer_listed_as_an_input(reader):
    old, new = (adding(inputs=["x", "w"], ir_version=version) for version in [3, 4])
    assert [item["name"] for item in reader.inspect(old)["inputs"]] == ["x"]
    assert reader.inspect(new)["inputs"][1]["optional"]
    assert_equal(reader.run(old), X + WEIGHTS)
    assert_equal(reader.run(new), X + WEIGHTS)
    assert_equal(reader.run(new, inputs=["x", "w"]), X + X)


def test_an_unused_initializer_may_have_any_type(reader):
    source = adding()
    source.graph.initializer.append(helper.make_tensor("note", TensorProto.STRING, [1], [b"hi"]))
    assert reader.inspect(source)["can_run"]


# External data


def test_external_data(reader):
    Path("sub").mkdir()
    Path("sub/a..b").write_bytes(b"\xff" * 4099 + WEIGHTS.tobytes() + b"\xff")
    assert_equal(reader.run(adding(external("./sub/a..b", offset=4099, length=16))), X + WEIGHTS)


def test_external_data_as_onnx_saves_it(reader):
    onnx.save(adding(), "../saved.onnx", save_as_external_data=True, size_threshold=0)
    assert_equal(reader.run(Path("../saved.onnx")), X + WEIGHTS)


def test_external_data_beyond_four_gibibytes(reader):
    with Path("data").open("wb") as file:
        file.seek(5 << 30)
        file.write(WEIGHTS.tobytes())
    assert_equal(reader.run(adding(external("data", offset=5 << 30))), X + WEIGHTS)


def test_external_data_in_a_cache_of_links(reader):
    Path("../blobs").mkdir()
    for name, content in [
        ("linked.onnx", adding(external("data")).SerializeToString()),
        ("data", WEIGHTS.tobytes()),
    ]:
        blob = Path(f"../blobs/{len(name)}")
        blob.write_bytes(content)
        Path(name).symlink_to(blob)
    assert_equal(reader.run(Path("linked.onnx")), X + WEIGHTS)


@pytest.mark.parametrize(
    "location", ["../secret", "up/secret", "link", "{parent}/secret", "up/../x"]
)
def test_external_data_stays_in_the_folder(reader, tmp_path, location):
    (tmp_path / "secret").write_bytes(WEIGHTS.tobytes())
    Path("link").symlink_to("../secret")
    Path("up").symlink_to("..")
    refusal = reader.refusal(adding(external(location.format(parent=tmp_path))))
    assert refusal.startswith("denied: model.onnx")
    assert "outside the model's folder" in refusal


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16\n"


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (external("absent"), 'external data "absent": No such file'),
        (external("data", offset=1), "cut off"),
        (external("data", offset=2**64 - 1), "cut off"),
        (external("data", offset=-1), '"-1" is no offset'),
        (external("data", length=12), "12 bytes of external data, and needs 16"),
        (external("pointer"), "git-lfs pointer"),
        (external(""), "does not say where"),
    ],
)
def test_bad_external_data(reader, tensor, cause):
    Path("data").write_bytes(WEIGHTS.tobytes())
    Path("pointer").write_bytes(LFS_POINTER)
    assert cause in reader.refusal(adding(tensor))


# Graphs


def test_ports_metadata_and_a_future_version(reader):
    source = adding(inputs=[port("x", shape=["batch", None, 4])], ir_version=99)
    source.opset_import[0].domain = "ai.onnx"
    helper.set_model_props(source, {"labels": "chat, 犬"})
    unknown_field = b"\xfa\x3f\x03new"
    described = reader.inspect(source.SerializeToString() + unknown_field)
    assert described["inputs"] == [{"name": "x", "type": "f32", "shape": ["batch", None, 4]}]
    assert described["metadata"] == {"labels": "chat, 犬"}
    assert described["can_run"]


def test_odd_names(reader):
    names = ['*/ "%s" é\n', "BAD"]
    source = model([node("Add", names, ["y"], name="\t")], inputs=names).SerializeToString()
    source = source.replace(b"BAD", b"B\xffD")
    assert_equal(reader.run(source, inputs=[names[0], r"B\xffD"]), X + X)


def test_nodes_in_any_order(reader):
    count = 20000
    nodes = [node("Identity", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    nodes += [node("Add", ["x", f"v{count}"], ["y"])]
    assert_equal(
        reader.run(model(nodes[::-1], [numpy_helper.from_array(WEIGHTS, "v0")])), X + WEIGHTS
    )


def test_omitted_inputs_and_outputs(reader):
    nodes = [node("Clip", ["x", "", "top"], ["clipped"]), node("Dropout", ["clipped"], ["y", ""])]
    assert_equal(
        reader.run(model(nodes, [numpy_helper.from_array(np.float32(2), "top")])), np.minimum(X, 2)
    )


def branch(nodes, output, result="y", condition="true", **more):
    taken = graph(nodes, outputs=[output], **more)
    other = graph([node("Neg", ["x"], ["negative"])], outputs=["negative"])
    return node("If", [condition], [result], then_branch=taken, else_branch=other)


def test_subgraphs_use_outer_names_that_come_later(reader):
    inner = branch([node("Add", ["late", "w"], ["sum"])], "sum", result="inner")
    outer = branch([inner], "inner", initializers=[numpy_helper.from_array(WEIGHTS, "w")])
    assert_equal(reader.run(model([outer, node("Identity", ["x"], ["late"])], [TRUE])), X + WEIGHTS)


def test_a_subgraph_may_hide_an_outer_name(reader):
    hiding = branch(
        [node("Add", ["x", "y"], ["sum"])],
        "sum",
        initializers=[numpy_helper.from_array(WEIGHTS, "y")],
    )
    assert_equal(reader.run(model([hiding], [TRUE])), X + WEIGHTS)


def test_a_model_as_a_part_of_a_graph(reader, daemon):
    nodes = [node("Add", ["in", "w"], ["inner"]), node("Relu", ["inner"], ["y"])]
    path = reader.save(model(nodes, [numpy_helper.from_array(-WEIGHTS, "w")], inputs=["in"]))
    assert daemon.run("splice", path, "in", "inner").stdout.split() == ["8", "16", "24", "32"]
    assert 'no input "w"' in daemon.run("splice", path, "w", "y", check=False).stderr
    assert 'no value "z"' in daemon.run("splice", path, "in", "z", check=False).stderr


# Functions


def test_attributes_pass_through_calls_and_have_defaults(reader):
    constant = referring(node("Constant", [], ["c"]), "value_float", "amount", AttributeProto.FLOAT)
    default = helper.make_attribute("amount", 100.0)
    shift = function(
        "Shift", [constant, node("Add", ["a", "c"], ["b"])], attribute_protos=[default]
    )
    inner = referring(call("Shift", ["a"], ["b"]), "amount", "by", AttributeProto.FLOAT)
    move = function("Move", [inner], attributes=["by"])
    nodes = [call("Move", ["x"], ["a"], by=10.0), call("Move", ["a"], ["y"])]
    assert_equal(reader.run(model(nodes, functions=[shift, move])), X + 110)


def test_a_function_has_its_own_opset_and_overloads(reader):
    old = function("Limit", [node("Clip", ["a"], ["b"], max=2.0)], version=6, overload="old")
    new = function("Limit", [node("Clip", ["a", "low", "high"], ["b"])], ["a", "low", "high"])
    nodes = [call("Limit", ["x"], ["same"]), call("Limit", ["same"], overload="old")]
    assert_equal(reader.run(model(nodes, functions=[old, new])), np.minimum(X, 2))


def test_a_graph_given_to_a_function_sees_the_names_of_its_caller(reader):
    choice = node("If", ["x"], ["b"])
    for name in ["then_branch", "else_branch"]:
        referring(choice, name, "body", AttributeProto.GRAPH)
    apply = function("Apply", [choice], inputs=["x"], attributes=["body"])
    body = graph([node("Add", ["x", "x"], ["twice"])], outputs=["twice"])
    assert_equal(
        reader.run(model([call("Apply", ["true"], body=body)], [TRUE], functions=[apply])), X + X
    )


def tower(height, width):
    """Functions that each call the one below `width` times."""
    names = ["a", *(f"v{i}" for i in range(width - 1)), "b"]
    functions = [function("F0", [node("Identity", ["a"], ["b"])])]
    for level in range(height):
        calls = [call(f"F{level}", [names[i]], [names[i + 1]]) for i in range(width)]
        functions.append(function(f"F{level + 1}", calls))
    return model([call(f"F{height}")], functions=functions)


def nested_branches(depth):
    """Built from bytes, since Python's protobuf refuses this depth too."""

    def field(number, content):
        size, length = len(content), bytearray()
        while size > 0x7F:
            length.append(size & 0x7F | 0x80)
            size >>= 7
        return bytes([number << 3 | 2, *length, size]) + content

    inner = b""
    for _ in range(depth):
        inner = field(1, field(5, field(6, inner)))
    return b"\x08\x08" + field(7, inner)


def nested_ifs(depth):
    """Built in place, since Python's protobuf copies a message by parsing it."""
    source = model([], [TRUE, numpy_helper.from_array(WEIGHTS, "w")], inputs=[])
    inner, name = source.graph, "y"
    for level in range(depth):
        choice = inner.node.add(op_type="If", input=["true"], output=[name])
        name = f"y{level}"
        for side in "else_branch", "then_branch":
            inner = choice.attribute.add(name=side, type=AttributeProto.GRAPH).g
            inner.output.add(name=name)
            if side == "else_branch" or level == depth - 1:
                inner.node.add(op_type="Identity", input=["w"], output=[name])
    return source


def test_subgraphs_nest_as_deep_as_the_daemon_allows(reader):
    assert_equal(reader.run(nested_ifs(32), inputs=[]), WEIGHTS)
    refusal = reader.refusal(nested_ifs(33))
    assert refusal.startswith("unsupported: model.onnx: ")
    assert "subgraphs may be no more than 32 deep" in refusal


def test_functions_nest_deeper_than_subgraphs(reader):
    assert reader.inspect(tower(63, 1))["can_run"]


# Refusals


def with_input(info):
    return model([node("Identity", ["x"], ["y"])], inputs=[info])


def with_weights(**fields):
    return adding(
        TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [4], **fields})
    )


SEQUENCE = helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, [4])
OPTIONAL = helper.make_value_info("x", helper.make_optional_type_proto(port("x").type))
MAP = helper.make_value_info("x", helper.make_map_type_proto(TensorProto.INT64, port("x").type))
RECURSIVE = [function("F", [call("G", ["a"], ["b"])]), function("G", [call("F", ["a"], ["b"])])]

REFUSALS = {
    "invalid: absent.onnx: cannot open the file: No such file": Path("absent.onnx"),
    "is a folder": Path(),
    "model.onnx: the file is empty": b"",
    "model.onnx: not an ONNX model": b"<!DOCTYPE html><html></html>",
    "model.onnx: the file is a git-lfs pointer": LFS_POINTER,
    "model.onnx: the file is cut off": adding().SerializeToString()[:40],
    "imports no opset": adding(opset_imports=[]),
    "invalid version": adding(opset_imports=opsets(0)),
    'unsupported: model.onnx: input "x" has elements of type string': with_input(
        port("x", TensorProto.STRING)
    ),
    'tensor "w" has elements of type complex64': with_weights(data_type=TensorProto.COMPLEX64),
    "ONNX type 99": with_weights(data_type=99),
    'input "x" is a sequence': with_input(SEQUENCE),
    'input "x" is an optional': with_input(OPTIONAL),
    'input "x" is a map': with_input(MAP),
    "has 3 bytes, and its shape needs 16": with_weights(raw_data=b"abc"),
    "has 1 elements, and its shape needs 4": with_weights(float_data=[1]),
    "negative or huge": with_weights(dims=[2**62, 4]),
    '"z" is used, but nothing defines it': model([node("Neg", ["z"], ["y"])]),
    '"y" is defined twice': model([node("Neg", ["x"], ["y"])] * 2),
    "depends on itself": model([node("Neg", ["y"], ["z"]), node("Neg", ["z"], ["y"])]),
    "calls itself": model([call("F")], functions=RECURSIVE),
    "subgraphs and functions nest": nested_branches(2000),
    "more than 64 deep": tower(100, 1),
    "too large a graph": tower(40, 2),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(reader, cause):
    assert cause in reader.refusal(REFUSALS[cause])


def a_little_of_everything():
    body = branch([call("F", ["w"], ["sum"])], "sum")
    functions = [function("F", [node("LeakyRelu", ["a"], ["b"], alpha=0.5)])]
    source = model([body], [TRUE, numpy_helper.from_array(WEIGHTS, "w")], functions=functions)
    helper.set_model_props(source, {"key": "value"})
    return source


def test_any_allocation_may_fail(reader, daemon):
    daemon.run("failing_malloc", reader.save(a_little_of_everything()))


def test_a_damaged_file_never_crashes_the_reader(reader, daemon):
    whole = a_little_of_everything().SerializeToString()
    chance = random.Random(1)
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice([0, 1, 0x7F, chance.randrange(256)])
        assert daemon.cldctl("inspect", reader.save(bytes(damaged)), check=False).returncode in (
            0,
            1,
        )
