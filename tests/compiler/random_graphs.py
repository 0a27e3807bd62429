"""Seeded random graphs, with feeds for them."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 32, 35]


class RandomGraph:
    """Each step adds an operator to an earlier value, and returns the new name and shape."""

    most_elements = 20000

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.feeds = [], [], {}
        shape = [self.pick(SIZES) for _ in range(self.pick([1, 2, 3, 3, 4]))]
        while math.prod(shape) > self.most_elements:
            shape.pop()
        self.values = [(self.leaf(shape, fed=True), shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < 11:
            self.values.append(self.pick(steps)(*self.pick(self.values[-2:] + self.values[-1:])))
            if math.prod(self.values[-1][1]) > self.most_elements or len(self.values[-1][1]) > 6:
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


class SizeDependentGraph(RandomGraph):
    """Adds steps whose results depend on the sizes of the axes, and on the order along them."""

    most_elements = 8000  # An output then fits in a frame.

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), self.constant(np.int64(axis)))

    def number(self, value):
        return self.constant(np.int64(value))

    def block(self, kind, inputs, carried=(), **attributes):
        """A subgraph of one operator. A loop's body has `carried` before its own ports."""
        name = f"inner{self.random.integers(1 << 60)}"
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        node = helper.make_node(kind, inputs, [name], **attributes)
        return helper.make_graph([node], name, carried, [*carried[1:2], result])

    def step_size_arithmetic(self, x, shape):
        size = self.op(self.pick(["Min", "Mod"]), self.size(x, 0), self.number(self.pick([2, 7])))
        return self.op("Add", x, self.op("Cast", size, to=TensorProto.FLOAT)), shape

    def step_last_rows(self, x, shape):
        count = self.pick([1, 3, 40])
        tail = self.op("Slice", x, self.ints(-count), self.ints(10**6), self.ints(0))
        return tail, [min(count, shape[0]), *shape[1:]]

    def step_squeeze(self, x, shape):
        kept = [size for size in shape if size > 1]
        return (self.op("Squeeze", x), kept) if kept else (x, shape)

    def step_branch(self, x, shape):
        is_small = self.op("Less", self.size(x, 0), self.number(self.pick([2, 9, 36])))
        branches = {
            "then_branch": self.block("Softmax", [x], axis=0),
            "else_branch": self.block("Neg", [x]),
        }
        return self.op("If", is_small, **branches), shape

    def step_loop(self, x, shape):
        ports = [
            helper.make_tensor_value_info(f"{name}{len(self.nodes)}", kind, dims)
            for name, kind, dims in [
                ("trip", TensorProto.INT64, []),
                ("goes", TensorProto.BOOL, []),
                ("sum", TensorProto.FLOAT, None),
            ]
        ]
        trips = self.op("Min", self.size(x, 0), self.number(3))
        body = self.block("Add", [ports[2].name, x], ports)
        return self.op("Loop", trips, "", x, body=body), shape

    def step_running_sum(self, x, shape):
        return self.op("CumSum", x, self.number(self.axis(shape))), shape

    def step_sort(self, x, shape):
        axis = self.axis(shape)
        values = self.op("TopK", x, self.ints(shape[axis]), axis=axis)
        self.nodes[-1].output.append(f"{values}_order")
        return values, shape

    def step_look_up_by_data(self, x, shape):
        axis = self.axis(shape)
        at = self.op("ArgMax", self.leaf(shape, fed=True), axis=axis)
        found = self.op("GatherElements", x, at, axis=axis)
        if self.pick([True, False]):
            return found, [*shape[:axis], 1, *shape[axis + 1 :]]
        return self.op("ScatterElements", x, at, found, axis=axis, reduction="add"), shape

    def step_convolve(self, x, shape):
        if len(shape) not in (3, 4):
            return x, shape
        groups, spatial = self.pick([1, shape[1]]), len(shape) - 2
        filters = self.leaf([shape[1], shape[1] // groups, *[3] * spatial])
        return self.op("Conv", x, filters, group=groups, pads=[1] * 2 * spatial), shape


def as_loop(model, trips):
    """Makes the graph a loop's body. Its outputs are stacked, and also change its first input."""
    graph, untyped = model.graph, helper.make_empty_tensor_value_info
    first, rows = graph.input[0].name, [output.name for output in graph.output]
    for node in graph.node:
        node.input[:] = ["state" if name == first else name for name in node.input]
    feedback = [
        helper.make_node("ReduceMax", rows[-1:], ["largest"], keepdims=0),
        helper.make_node("Tanh", ["largest"], ["bounded"]),
        helper.make_node("Sub", ["bounded", "state"], ["shifted"]),
        helper.make_node("Tanh", ["shifted"], ["next"]),
        helper.make_node("Identity", ["goes"], ["goes_on"]),
    ]
    ports = [
        helper.make_tensor_value_info("trip", TensorProto.INT64, []),
        helper.make_tensor_value_info("goes", TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, None),
    ]
    results = [untyped(name) for name in ["goes_on", "next", *rows]]
    body = helper.make_graph([*graph.node, *feedback], "body", ports, results)
    outputs = ["last", *(f"all_{name}" for name in rows)]
    del graph.node[:], graph.output[:]
    graph.node.append(helper.make_node("Loop", ["trips", "", first], outputs, body=body))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(trips), "trips"))
    graph.output.extend(map(untyped, outputs))
    return model
