"""The values of a graph, with Python's operators as ONNX's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt

from ._arrays import ArrayLike, type_of

if TYPE_CHECKING:
    from ._graph import Graph

Operand: TypeAlias = "Value | ArrayLike"


class Value:
    """What an input, constant or operator will give when the graph runs.

    Operands broadcast as NumPy's do, but their types must agree. An array becomes a constant, and
    a Python number takes the type of the value beside it.
    """

    __array_ufunc__ = None  # Makes NumPy leave `array @ value` to us.

    def __init__(self, graph: Graph, number: int) -> None:
        self._graph, self._number = graph, number

    def _beside(self, other: Operand) -> Operand:
        if type(other) not in (int, float):
            return other
        like = self._graph.op("CastLike", np.asarray(other), self)
        if type(other) is int:
            return like
        # Types are not known until the daemon plans. LeakyRelu with alpha 1 changes no float, and
        # refuses an integer type, for which the cast would silently have cut 0.5 down to 0.
        label = f"the number {other!r} beside a value"
        return self._graph.node("LeakyRelu", [like], {"alpha": 1.0}, name=label)[0]

    def _apply(self, op: str, other: Operand) -> Value:
        return self._graph.op(op, self, self._beside(other))

    def _apply_reflected(self, op: str, other: Operand) -> Value:
        return self._graph.op(op, self._beside(other), self)

    def __add__(self, other: Operand) -> Value:
        return self._apply("Add", other)

    def __radd__(self, other: Operand) -> Value:
        return self._apply_reflected("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("Sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self._apply_reflected("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("Mul", other)

    def __rmul__(self, other: Operand) -> Value:
        return self._apply_reflected("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("Div", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply_reflected("Div", other)

    def __pow__(self, other: Operand) -> Value:
        return self._apply("Pow", other)

    def __rpow__(self, other: Operand) -> Value:
        return self._apply_reflected("Pow", other)

    def __matmul__(self, other: Operand) -> Value:
        return self._apply("MatMul", other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self._apply_reflected("MatMul", other)

    def __lt__(self, other: Operand) -> Value:
        return self._apply("Less", other)

    def __le__(self, other: Operand) -> Value:
        return self._apply("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Value:
        return self._apply("Greater", other)

    def __ge__(self, other: Operand) -> Value:
        return self._apply("GreaterOrEqual", other)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._apply("Equal", other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._graph.op("Not", self == other)

    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return self._graph.op("Neg", self)

    def __abs__(self) -> Value:
        return self._graph.op("Abs", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a value is not known until its graph runs: use the operator Where or If")

    def _reduce(self, op: str, axis: int | Sequence[int] | None, keepdims: bool) -> Value:
        if axis is None:
            return self._graph.op(op, self, keepdims=keepdims)
        axes = _integers(axis)
        return self._graph.op(op, self, axes, keepdims=keepdims, noop_with_empty_axes=1)

    def sum(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        return self._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMean", axis, keepdims)

    def reshape(self, shape: Sequence[int]) -> Value:
        """One dimension may be -1."""
        return self._graph.op("Reshape", self, _integers(shape), allowzero=1)

    def transpose(self, axes: Sequence[int] | None = None) -> Value:
        """By default, it reverses the axes."""
        return self._graph.node("Transpose", [self], {} if axes is None else {"perm": axes})[0]

    def astype(self, dtype: npt.DTypeLike) -> Value:
        return self._graph.op("Cast", self, to=type_of(dtype))

    def relu(self) -> Value:
        return self._graph.op("Relu", self)

    def softmax(self, axis: int = -1) -> Value:
        return self._graph.op("Softmax", self, axis=axis)

    def detach(self) -> Value:
        """The same numbers, through which no gradient flows."""
        return self._graph._training("cld_detach", self)


def _integers(numbers: int | Sequence[int]) -> npt.NDArray[np.int64]:
    return np.array(numbers, np.int64, ndmin=1)
