"""Seeded random graphs against ONNX Runtime: odd sizes, broadcasts, and views feeding reductions.

$CLD_RANDOM_GRAPHS sets how many.
"""

import math
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from support.inference import range_error, run_model

SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 32, 35]
MOST_ELEMENTS = 20000


class RandomGraph:
    """Each step adds an operator to an earlier value, and returns the new name and shape."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.feeds = [], [], {}
        shape = [self.pick(SIZES) for _ in range(self.pick([1, 2, 3, 3, 4]))]
        while math.prod(shape) > MOST_ELEMENTS:
            shape.pop()
        self.values = [(self.leaf(shape, fed=True), shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < 11:
            self.values.append(self.pick(steps)(*self.pick(self.values[-2:] + self.values[-1:])))
            if math.prod(self.values[-1][1]) > MOST_ELEMENTS or len(self.values[-1][1]) > 6:
                self.values.pop()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, array):
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def leaf(self, shape, fed=False):
        array = self.random.uniform(-1, 1, shape).astype(np.float32)
        if not fed and self.pick([True, False]):
            return self.constant(array)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def axis(self, shape):
        return self.pick(range(len(shape)))

    def partner(self, shape):
        """An earlier value of this shape, or a new one that broadcasts to it."""
        equal = [name for name, other in self.values if other == shape]
        if equal and self.pick([True, False]):
            return self.pick(equal)
        return self.leaf([self.pick([size, size, 1]) for size in shape[self.axis(shape) :]])

    def step_unary(self, x, shape):
        return self.op(self.pick(["Tanh", "Relu", "Neg", "Erf", "Sigmoid", "Abs"]), x), shape

    def step_binary(self, x, shape):
        return self.op(self.pick(["Add", "Sub", "Mul", "Max"]), x, self.partner(shape)), shape

    def step_where(self, x, shape):
        test = self.op("Less", self.leaf(shape[-1:]), self.leaf(shape, fed=True))
        return self.op("Where", test, x, self.partner(shape)), shape

    def step_transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return self.op("Transpose", x, perm=order), [shape[i] for i in order]

    def step_reshape(self, x, shape):
        left, new = math.prod(shape), []
        for _ in range(self.pick([0, 1, 2, 3])):
            new.append(self.pick([n for n in range(1, left + 1) if left % n == 0]))
            left //= new[-1]
        return self.op("Reshape", x, self.ints(*new, left)), [*new, left]

    def step_slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1, -3])
        start, end = self.pick(range(shape[axis])), 10**6 if step > 0 else -(10**6)
        bounds = [self.ints(value) for value in (start, end, axis, step)]
        count = len(range(shape[axis])[start::step])
        return self.op("Slice", x, *bounds), [*shape[:axis], count, *shape[axis + 1 :]]

    def step_expand(self, x, shape):
        new = [self.pick([1, 3]), *(size if size > 1 else self.pick(SIZES) for size in shape)]
        return self.op("Expand", x, self.ints(*new)), new

    def step_reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        kind = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
        reduced = self.op(kind, x, self.ints(*axes))
        if self.pick([True, False]):
            return self.op("Sub", x, reduced), shape
        return reduced, [1 if i in axes else size for i, size in enumerate(shape)]

    def step_softmax(self, x, shape):
        return self.op("Softmax", x, axis=self.axis(shape)), shape

    def step_product(self, x, shape):
        columns = self.pick(SIZES)
        batch = [self.pick([size, 1]) for size in shape[:-2]] if self.pick([True, False]) else []
        return self.op("MatMul", x, self.leaf([*batch, shape[-1], columns])), [*shape[:-1], columns]

    def step_concat(self, x, shape):
        axis = self.axis(shape)
        other = self.pick([name for name, size in self.values if size == shape])
        new = [*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]]
        return self.op("Concat", x, other, axis=axis), new

    def step_gather(self, x, shape):
        axis, count = self.axis(shape), self.pick(SIZES)
        indices = self.ints(*self.random.integers(-shape[axis], shape[axis], count))
        return self.op("Gather", x, indices, axis=axis), [*shape[:axis], count, *shape[axis + 1 :]]

    def step_pad(self, x, shape):
        pads = [self.pick([0, 0, 1, 2]) for _ in 2 * shape]
        new = [size + pads[i] + pads[len(shape) + i] for i, size in enumerate(shape)]
        return self.op("Pad", x, self.ints(*pads)), new

    def model(self):
        outputs = sorted({self.values[-1][0], self.pick(self.values[1:])[0]})
        graph = helper.make_graph(
            self.nodes,
            "random",
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
                for name, array in self.feeds.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLD_RANDOM_GRAPHS", "8"))))
def test_agrees_with_onnx_runtime(any_kernels, seed):
    graph = RandomGraph(seed)
    model = graph.model()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    judge = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = run_model(any_kernels, model, graph.feeds)
    for actual, expected in zip(outputs, judge.run(None, graph.feeds), strict=True):
        # A difference of equal values is rounding noise, with no range to measure against.
        assert range_error(actual, expected) <= 1e-4 or np.abs(actual - expected).max() <= 1e-5
