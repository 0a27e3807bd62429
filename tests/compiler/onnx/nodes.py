"""Models of one node, their operands, and comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from support.inference import assert_agrees, range_error, run_model


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def quantized(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def constant(array):
    return onnx.numpy_helper.from_array(np.asarray(array))


def _named(tensor, name):
    copy = onnx.TensorProto()
    copy.MergeFrom(tensor)
    copy.name = name
    return copy


class Node:
    """A model of one node. Arrays are fed at run time. Lists of integers are constants."""

    def __init__(self, op, opset, /, *operands, outputs=1, domain="", **attributes):
        self.name = f"{op}-{opset}"
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        given = dict(zip(names, operands, strict=True))
        self.inputs = {name: np.asarray(x) for name, x in given.items() if hasattr(x, "dtype")}
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                _named(constant(ints(*x)) if isinstance(x, list) else x, name)
                for name, x in given.items()
                if isinstance(x, list | onnx.TensorProto)
            ],
        )
        opsets = {"": 21, domain: opset}
        self.model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            ir_version=10,
        )

    def run(self, daemon):
        return run_model(daemon, self.model, self.inputs)


def contrib(op, *operands, **attributes):
    """A node of ONNX Runtime's own domain."""
    return Node(op, 1, *operands, domain="com.microsoft", **attributes)


def name_of(value):
    return value.name if isinstance(value, Node) else ""


def run_onnx_runtime(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def assert_like_onnx_runtime(daemon, model, inputs):
    outputs = zip(run_model(daemon, model, inputs), run_onnx_runtime(model, inputs), strict=True)
    for actual, expected in outputs:
        assert_agrees(actual, expected)


def assert_rounds_alike(daemon, node, reference=None):
    """Compares with what ONNX Runtime makes of the node, or of an equivalent `reference`.

    Floats may differ by the rounding of sums. Of quantised numbers, a few that lie halfway between
    two steps may take the other one.
    """
    reference = reference or node
    outputs = zip(
        node.run(daemon), run_onnx_runtime(reference.model, reference.inputs), strict=True
    )
    for actual, expected in outputs:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            assert range_error(actual, expected) < (2e-3 if expected.dtype == np.float16 else 1e-5)
        else:
            steps = np.abs(actual.astype(np.int64) - expected)
            assert steps.max() <= (expected.itemsize <= 2)
            assert steps.mean() < 0.02
