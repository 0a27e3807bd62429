"""Writes the fuzzers' first inputs: seeds.py FOLDER [CASES].

CASES is a folder of ONNX's operator cases, which give a model for each operator.
"""

import copy
import io
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from support.inference import parse_model
from support.wire import Fields, Request, adder, floats, frame, operand

LARGEST = 8192
FLOATS = {onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE}

MODELS = [
    """dense (float[N, 8] x, float[8, 8] w) => (float[N, 8] y) <float[1] b = {1}> {
        p = MatMul(x, w)  q = Add(p, b)  y = Softmax(q) }""",
    """image (float[N, 4, 6, 6] x, float[4, 4, 3, 3] w) => (float[] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)
        y = MaxPool<kernel_shape = [2, 2]>(r) }""",
    """branch (bool c, float[4] x) => (float[4] y) {
        y = If(c) <then_branch = a () => (float[4] p) { p = Neg(x) },
                   else_branch = b () => (float[4] q) { q = Exp(x) }> }""",
    """decoder (bool[1] flag, float[1, 2, 1, 8] x, float[1, 2, P, 8] past, float[1, T] mask)
        => (float[] y, float[] present) {
        y, present = If(flag) <
            then_branch = step () => (float[] a, float[] keys) {
                keys = Concat<axis = 2>(past, x)  t = Transpose<perm = [0, 1, 3, 2]>(keys)
                s = MatMul(x, t)  m = Add(s, mask)  p = Softmax(m)  a = MatMul(p, keys) },
            else_branch = prompt () => (float[] b, float[] c) { b = Neg(x)  c = Exp(x) }> }""",
]

KERNEL = """own (float[N] x) => (float[N] y) <float k = {2}> {
    n = Shape(x)  r = Relu(x)
    a, b = cld.Kernel<source = 0, kernel = "f", kinds = [1, 2, 3, 4], numbers = [0, 0, 1, 0]>(
        n, x, r, n, k)
    y = Add(a, b) }"""


class Translator:
    """Turns an ONNX model into the fields of a Graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.values = {"": 0}
        self.constants: list[Fields] = []
        self.blocks: list[Fields] = []
        self.block(model.graph)

    def graph(self) -> Fields:
        fields = {"constants": self.constants, "blocks": self.blocks, "sources": [{}]}
        return {"value_count": len(self.values), **fields}

    def value(self, name: str) -> int:
        return self.values.setdefault(name, len(self.values))

    def constant(self, tensor: onnx.TensorProto, name: str) -> int:
        data = numpy_helper.to_array(tensor).tobytes()
        fields = {"type": tensor.data_type, "dims": tensor.dims, "data": data}
        self.constants.append({"value": self.value(name), **fields})
        return self.value(name)

    def port(self, port: onnx.ValueInfoProto) -> Fields:
        kind = port.type.tensor_type
        dims = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in kind.shape.dim]
        return {
            "name": port.name,
            "value": self.value(port.name),
            "type": kind.elem_type,
            "dims": dims,
        }

    def attribute(self, attribute: AttributeProto) -> Fields:
        value = onnx.helper.get_attribute_value(attribute)
        items = value if isinstance(value, list) else [value]
        match attribute.type:
            case AttributeProto.INT | AttributeProto.INTS:
                return {"kind": "KIND_INTS", "ints": items}
            case AttributeProto.FLOAT | AttributeProto.FLOATS:
                return {"kind": "KIND_FLOATS", "floats": items}
            case AttributeProto.STRING | AttributeProto.STRINGS:
                return {"kind": "KIND_STRINGS", "strings": items}
            case AttributeProto.TENSOR:
                return {
                    "kind": "KIND_TENSOR",
                    "tensor": self.constant(value, f"#{len(self.values)}"),
                }
            case AttributeProto.GRAPH:
                return {"kind": "KIND_BLOCK", "block": self.block(value)}
        return {}

    def node(self, node: onnx.NodeProto) -> Fields:
        return {
            "op": node.op_type,
            "domain": node.domain,
            "opset": self.opsets[node.domain],
            "inputs": [self.value(name) for name in node.input],
            "outputs": [self.value(name) for name in node.output],
            "attributes": [{"name": one.name, **self.attribute(one)} for one in node.attribute],
        }

    def block(self, graph: onnx.GraphProto) -> int:
        index = len(self.blocks)
        self.blocks.append(block := {})
        given = {self.constant(tensor, tensor.name) for tensor in graph.initializer}
        block["inputs"] = [self.port(x) for x in graph.input if self.value(x.name) not in given]
        block["nodes"] = [self.node(node) for node in graph.node]
        block["outputs"] = [self.port(x) for x in graph.output]
        return index


def models(cases: Path | None) -> Iterator[onnx.ModelProto]:
    yield from map(parse_model, MODELS)
    with_kernel = parse_model(KERNEL)
    with_kernel.opset_import.add(domain="cld", version=1)
    yield with_kernel
    for path in sorted(cases.rglob("model.onnx")) if cases else []:
        model = onnx.load(path)
        # Shapes and axes are integers. As constants, they let the compiler go further.
        for i, port in enumerate(model.graph.input):
            data = path.parent / "test_data_set_0" / f"input_{i}.pb"
            if port.type.tensor_type.elem_type == onnx.TensorProto.INT64 and data.exists():
                model.graph.initializer.append(onnx.load_tensor(data))
                model.graph.initializer[-1].name = port.name
        yield model


def differentiated(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """The model with the gradients of its first output added, if it has inputs of floats."""
    graph = model.graph
    xs = [x.name for x in graph.input if x.type.tensor_type.elem_type in FLOATS]
    if xs:
        twin, names = copy.deepcopy(model), [f"d {x}" for x in xs]
        twin.opset_import.add(domain="cld", version=1)
        twin.graph.node.add(
            op_type="Gradient", domain="cld", input=[graph.output[0].name, *xs], output=names
        )
        twin.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        yield twin


def load_of(model: onnx.ModelProto, number: int) -> bytes:
    options = {"device": number % 3, "precision": number % 2, "digest": struct.pack("<q", 2)}
    return bytes(
        Request(load={"graph": Translator(model).graph(), **options}).load.SerializeToString()
    )


def arrays() -> Iterator[bytes]:
    for kind in ["<f4", ">f8", "<f2", "|u1", ">i2", "<i8", "|b1", "|V2"]:
        for shape, order in [((), "C"), ((0, 2), "C"), ((2, 3, 2), "F")]:
            for version in [(1, 0), (3, 0)]:
                file = io.BytesIO()
                np.lib.format.write_array(
                    file, np.zeros(shape, kind).copy("F" if order == "F" else "C"), version
                )
                yield file.getvalue()


def conversations() -> Iterator[bytes]:
    region = operand(region={"shared": 3, "size": 16})
    run = {"program": 1, "inputs": [operand(data=floats(1) * 4)]}
    opening = (
        frame(hello={"version": 1, "label": "seed", "weight": 2})
        + frame(1, load={"handle": 1, "graph": adder(blob=1), "more_devices": [1]})
        + frame(new_tensor={"handle": 2, "type": "TYPE_F32", "dims": [4]})
        + frame(1, share={"handle": 3, "size": 16})
        + frame(new_tensor={"handle": 4, "type": "TYPE_F32", "dims": [4], "device": 1})
        + frame(submit={"handle": 5, "run": run, "deadline_us": 5000})
    )
    view = {"tensor": 2, "dims": [2], "view": {"strides": [2]}}
    both = [{"kind": "KIND_READ", "operand": region}, {"kind": "KIND_WRITE", "operand": view}]
    requests: list[dict[str, Any]] = [
        {"submit": {"handle": 6, "after": [5], "run": {**run, "outputs": [region]}}},
        {"submit": {"handle": 7, "spill": region["region"], "run": {**run, "inputs": [region]}}},
        {
            "submit": {
                "handle": 8,
                "after": [5],
                "copy": {"source": {"tensor": 2}, "target": {"tensor": 4}},
            }
        },
        {"submit": {"handle": 9, "priority": 2, "prepare": {**run, "explain": 1}}},
        {"submit": {"handle": 16, "check": {"graphs": [{}]}}},
        {"submit": {"handle": 12, "gate": {"device": 1}}},
        {"submit": {"handle": 13, "after": [12], "blas": {"routine": "axpy", "arguments": both}}},
        {"submit": {"handle": 14, "call": {"program": 1, "global": [4], "arguments": both}}},
        {"new_tensor": {"handle": 15, "type": "TYPE_F32", "dims": [4], "shared": 3}},
        {"signal": {"job": 12}},
        {"publish": {"handle": 1, "name": "model", "access": 1}},
        {"publish": {"handle": 2, "name": "tensor", "access": 2}},
        {"load": {"handle": 10, "name": "model"}},
        {"open_tensor": {"handle": 11, "name": "tensor"}},
        {"query": {}},
        {"cancel": {"job": 5}},
        {"release": [1, 2, 3, 5], "unpublish": {"name": "model"}},
    ]
    frames = [frame(**request) for request in requests]
    for event in range(8):
        yield from (bytes([event]) * 8 + opening + part for part in [*frames, b"".join(frames)])


def write_seeds(folder: Path, cases: Path | None = None) -> None:
    small = [model for model in models(cases) if model.ByteSize() <= LARGEST]
    small += [twin for model in small for twin in differentiated(model)]
    for target, inputs in {
        "onnx": (model.SerializeToString() for model in small),
        "graphs": (load_of(model, number) for number, model in enumerate(small)),
        "npy": arrays(),
        "frames": conversations(),
    }.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    write_seeds(*map(Path, sys.argv[1:]))
