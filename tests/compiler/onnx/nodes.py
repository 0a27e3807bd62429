"""Models of one node, their operands, and comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from support.inference import assert_agrees, run_model


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


class Node:
    """A model of one node. Lists of integers become constants, and arrays are fed at run time."""

    def __init__(self, op, opset, *operands, outputs=1, **attributes):
        self.name = f"{op}-{opset}"
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        given = dict(zip(names, operands, strict=True))
        self.inputs = {name: np.asarray(x) for name, x in given.items() if hasattr(x, "dtype")}
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, **attributes)],
            op,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                onnx.numpy_helper.from_array(ints(*x), name)
                for name, x in given.items()
                if isinstance(x, list)
            ],
        )
        self.model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        )

    def run(self, daemon):
        return run_model(daemon, self.model, self.inputs)


def name_of(value):
    return value.name if isinstance(value, Node) else ""


def run_onnx_runtime(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def assert_like_onnx_runtime(daemon, model, inputs):
    outputs = zip(run_model(daemon, model, inputs), run_onnx_runtime(model, inputs), strict=True)
    for actual, expected in outputs:
        assert_agrees(actual, expected)
