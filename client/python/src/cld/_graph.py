"""Graphs of ONNX operators, built call by call."""

from __future__ import annotations

import contextlib
import numbers
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ._arguments import Argument, is_written
from ._arrays import ArrayLike, as_array, c_shape, type_of
from ._errors import InvalidError
from ._kernels import Kernel, Sizes, c_range
from ._library import (
    FilePath,
    Pointer,
    c_text,
    check,
    ffi,
    interruptibly,
    keeping,
    lib,
    library,
    own,
    sized,
)
from ._program import LoadOptions, Program, load_options
from ._value import Operand, Value

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import Client


class Block:
    """A subgraph, to be given as an attribute of If, Loop or Scan."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._index: int | None = None


Attribute: TypeAlias = "float | str | Sequence[float] | Sequence[str] | npt.NDArray[Any] | Block"


class Graph:
    """From `Client.graph`. The daemon checks operators at `load`, and shapes at the first run."""

    def __init__(self, client: Client, handle: Pointer) -> None:
        self._client, self._handle = client, handle
        self._lock = threading.RLock()  # In C, a graph belongs to one thread at a time.
        self._depth = 0  # The number of open blocks.

    def _call(self, function: Any, *arguments: object) -> Any:
        """An error in C fails the graph for good, so callers check what they can beforehand."""
        with self._lock:
            result = function(self._handle, *arguments)
            check("graph", self._handle)
        return result

    def _number(self, operand: Operand) -> int:
        """A value's number in C. An operand that is no value becomes a constant."""
        value = operand if isinstance(operand, Value) else self.constant(operand)
        if value._graph is not self:
            raise InvalidError("a value of one graph cannot be used in another")
        return value._number

    def _port_name(self, name: str) -> Pointer:
        if not name and not self._depth:
            raise InvalidError("a program's inputs and outputs need names")
        return c_text(name)

    def input(
        self,
        name: str,
        dtype: npt.DTypeLike = np.float32,
        shape: Sequence[int | str | None] | None = None,
    ) -> Value:
        """An open dimension is None, or a name. With no shape, the rank is open too."""
        given = () if shape is None else shape
        if any(not isinstance(size, str | None) and operator.index(size) < 0 for size in given):
            raise InvalidError(f'input "{name}": an open dimension is None or a name, in {shape}')
        rank, dims = c_shape([-1 if isinstance(size, str | None) else size for size in given])
        names = [c_text(size if isinstance(size, str) else "") for size in given]
        port = sized(
            "cld_port",
            name=self._port_name(name),
            type=type_of(dtype),
            shape=(lib.CLD_ANY if shape is None else rank, dims),
            dim_names=ffi.new("char *[]", names),
        )
        return Value(self, self._call(lib.cld_input_port, port))

    def output(self, name: str, value: Operand) -> None:
        self._call(lib.cld_output, self._port_name(name), self._number(value))

    def constant(self, contents: ArrayLike, dtype: npt.DTypeLike | None = None) -> Value:
        """A copy of an array. Python's own floats, alone or in lists, become float32."""
        plain = isinstance(contents, list | tuple) or type(contents) is float
        array = as_array(contents)
        if dtype is None and plain and array.dtype == np.float64:
            dtype = np.float32
        array = as_array(np.asarray(array, dtype, order="C"))
        elements = ffi.cast("void *", array.ctypes.data)
        number = self._call(lib.cld_constant, type_of(array.dtype), c_shape(array.shape), elements)
        return Value(self, number)

    def _setting(self, name: str, value: Any) -> tuple[Any, ...]:
        """The call that sets an attribute, and its last arguments."""
        if isinstance(value, Block):
            if value._graph is not self or value._index is None:
                raise InvalidError(f'attribute "{name}" needs a finished block of this graph')
            return lib.cld_set_block, value._index
        if isinstance(value, np.ndarray):
            return lib.cld_set_tensor, self._number(value)
        items = list(value) if isinstance(value, list | tuple | range) else [value]
        if all(isinstance(item, numbers.Integral) for item in items):
            return lib.cld_set_ints, len(items), ffi.new("int64_t[]", items)
        if all(isinstance(item, numbers.Real) for item in items):
            return lib.cld_set_floats, len(items), ffi.new("double[]", items)
        if all(isinstance(item, str) for item in items):
            texts = [c_text(str(item)) for item in items]
            return lib.cld_set_strings, len(items), keeping(ffi.new("char *[]", texts), texts)
        raise TypeError(f'attribute "{name}" cannot be {value!r}')

    def node(
        self,
        op: str,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, Attribute] | None = None,
        *,
        outputs: int = 1,
        opset: int | None = None,
        domain: str | None = None,
        name: str | None = None,
    ) -> list[Value]:
        """Adds any operator, as ONNX specifies it: by default in opset 23. None omits an input."""
        if not op or "" in (attributes or {}):
            raise InvalidError("operators and attributes need names")
        described = sized("cld_operator", op=op, opset=opset, domain=domain, name=name)
        operands = [lib.CLD_NONE if value is None else self._number(value) for value in inputs]
        settings = [
            (c_text(key), *self._setting(key, value)) for key, value in (attributes or {}).items()
        ]
        results = ffi.new("cld_value[]", outputs)
        with self._lock:
            self._call(lib.cld_node, described, len(operands), operands, outputs, results)
            for key, setter, *arguments in settings:
                self._call(setter, key, *arguments)
        return [Value(self, number) for number in results]

    def op(self, op: str, /, *inputs: Operand | None, **attributes: Attribute) -> Value:
        """Adds an operator with one output: `graph.op("Concat", a, b, axis=0)`."""
        return self.node(op, inputs, attributes)[0]

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        """Inputs, nodes and outputs added inside belong to a subgraph, and need no names."""
        block = Block(self)
        with self._lock:
            self._call(lib.cld_block_begin)
            self._depth += 1
            try:
                yield block
            finally:
                self._depth -= 1
                block._index = lib.cld_block_end(self._handle)

    def add_onnx(
        self,
        path: FilePath,
        inputs: Mapping[str, Operand] | None = None,
        outputs: Sequence[str] = (),
    ) -> list[Value]:
        """Adds a model, and gives the values of it that `outputs` names.

        The model's inputs that `inputs` does not feed become the graph's. So do its outputs, if
        none are named. A file that cannot be read fails the whole graph.
        """
        fed = [(c_text(name), self._number(value)) for name, value in (inputs or {}).items()]
        wanted = [(c_text(name), lib.CLD_NONE) for name in outputs]
        links = ffi.new("cld_onnx_link[]", wanted)
        add = library("cld-onnx").cld_onnx_add
        self._call(add, c_text(path), len(fed), fed, len(wanted), links)
        return [Value(self, link.value) for link in links]

    def call(
        self,
        kernel: Kernel,
        size: Sizes | Value,
        *arguments: Argument,
        local: Sizes | None = None,
        offset: Sizes | None = None,
    ) -> list[Value]:
        """Adds a kernel, as `Kernel.run` would launch it, and gives a value for each Out and InOut.

        `size` can be a list of int64 in the graph, such as the result of Shape.
        """
        kept: list[object] = []
        extent = c_range(size, local, offset, self)
        given = kernel._arguments(arguments, self, kept)
        results = ffi.new("cld_value[]", sum(map(is_written, arguments)))
        name = c_text(kernel.name)
        self._call(lib.cld_call_in_graph, kernel._program, name, extent, given, results)
        return [Value(self, number) for number in results]

    def grad(self, y: Value, x: Value) -> Value:
        """The gradient of the sum of `y` with respect to `x`: an input, a constant or a result."""
        return self.grads(y, [x])[0]

    def grads(self, y: Value, xs: Sequence[Value]) -> list[Value]:
        """As `grad` for several values, which share one backward pass."""
        if not all(isinstance(value, Value) for value in [y, *xs]):
            raise TypeError("a gradient is of values: make one of an array with `constant`")
        wanted, results = list(map(self._number, xs)), ffi.new("cld_value[]", len(xs))
        self._call(library("cld-train").cld_grads, self._number(y), len(xs), wanted, results)
        return [Value(self, number) for number in results]

    def _training(self, function: str, *operands: Operand) -> Value:
        call = getattr(library("cld-train"), function)
        return Value(self, self._call(call, *map(self._number, operands)))

    def cross_entropy(self, scores: Operand, labels: Operand) -> Value:
        """The mean of -log(softmax(scores)) at each integer label. A label of -100 is left out."""
        return self._training("cld_cross_entropy", scores, labels)

    def squared_error(self, x: Operand, target: Operand) -> Value:
        """The mean of (x - target) ** 2 over all elements."""
        return self._training("cld_squared_error", x, target)

    def load(self, **options: Unpack[LoadOptions]) -> Program:
        """Sends the graph as it is now. It can be extended, and loaded again."""
        if self._depth:
            raise InvalidError("a graph cannot be loaded from inside a block")
        known = load_options(**options)

        def load() -> Pointer:
            with self._lock:
                return own("program", lib.cld_load(self._handle, known))

        return Program(self._client, interruptibly(load))
