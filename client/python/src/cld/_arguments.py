"""What can be passed to a kernel, beside arrays, tensors and numbers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from ._arrays import ArrayLike, c_shape, type_of
from ._errors import InvalidError
from ._library import Pointer, choice, lib
from ._tensor import Tensor, c_data
from ._value import Value

if TYPE_CHECKING:
    from ._graph import Graph
    from ._kernels import Parameter


@dataclass(frozen=True)
class InOut:
    """A buffer that the kernel changes: a tensor in place, and anything else as a new output."""

    contents: ArrayLike | Tensor | Value


@dataclass(frozen=True)
class Out:
    """A buffer of zeros that becomes an output. In a graph, the shape can be a value."""

    shape: Sequence[int] | Value
    dtype: npt.DTypeLike = np.float32


@dataclass(frozen=True)
class Local:
    """Local memory for each work-group."""

    bytes: int


@dataclass(frozen=True)
class Image:
    """Says how to read an image's pixels. Where the defaults do, give the pixels alone."""

    pixels: ArrayLike | Tensor | Value | InOut | Out
    _: KW_ONLY
    integers: bool = False
    """Integers of 8 and 16 bits are otherwise read as fractions."""
    bgra: bool = False


@dataclass(frozen=True, kw_only=True)
class Sampler:
    normalized: bool = False
    linear: bool = False
    edges: Literal["clamp", "border", "repeat", "mirror"] = "clamp"
    """The edges repeat and mirror need `normalized`."""


Argument: TypeAlias = ArrayLike | Tensor | Value | InOut | Out | Local | Image | Sampler


def number_in(graph: Graph | None, value: Value) -> int:
    """The value's number in C. `graph` is None for a kernel that is launched by itself."""
    if graph is None:
        raise InvalidError("a value of a graph can be given to a kernel only by Graph.call")
    return graph._number(value)


def is_written(argument: Argument) -> bool:
    return isinstance(argument.pixels if isinstance(argument, Image) else argument, InOut | Out)


def _sampler_flags(sampler: Sampler) -> int:
    flags: int = lib.CLD_SAMPLER_NORMALIZED if sampler.normalized else 0
    flags |= lib.CLD_SAMPLER_LINEAR if sampler.linear else 0
    if sampler.edges == "clamp":
        return flags
    return flags | choice("sampler", sampler.edges, ("clamp", "border", "repeat", "mirror"))


def _by_value(value: Any, name: str, dtype: str | None) -> Any:
    """Python's own numbers take the parameter's type, if they fit it. A struct is its bytes."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray | np.void) and value.dtype.fields:
        return np.frombuffer(value.tobytes(), np.uint8)
    if not dtype or type(value) not in (bool, int, float, list, tuple):
        return value
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        for number in value if isinstance(value, list | tuple) else [value]:
            if not (hasattr(number, "__index__") and limits.min <= number <= limits.max):
                raise InvalidError(f'parameter "{name}" is {dtype}, which cannot hold {number!r}')
    return np.array(value, dtype)


def c_argument(
    argument: Argument, parameter: Parameter, graph: Graph | None, kept: list[object]
) -> Pointer:
    """A `cld_argument`. What it points to is added to `kept`."""

    def data(value: object) -> Pointer:
        if isinstance(value, Value):
            return lib.cld_in_graph(number_in(graph, value))
        if graph and isinstance(value, Tensor):
            raise InvalidError(f'"{parameter.name}": a graph takes a tensor only as an input')
        return c_data(value, kept)

    match argument:
        case Image(pixels, integers=integers, bgra=bgra):
            flags = lib.CLD_IMAGE_INTEGERS if integers else 0
            flags |= lib.CLD_IMAGE_BGRA if bgra else 0
            return lib.cld_image(c_argument(pixels, parameter, graph, kept), flags)
        case InOut(contents):
            return lib.cld_inout(data(contents))
        case Out(shape, dtype):
            if isinstance(shape, Value):
                return lib.cld_out_shaped(type_of(dtype), number_in(graph, shape))
            kept.append(dims := c_shape(shape))
            return lib.cld_out(type_of(dtype), dims)
        case Local(size):
            if operator.index(size) <= 0:
                raise InvalidError(f"local memory is a positive number of bytes, not {size}")
            return lib.cld_local(size)
        case Sampler():
            return lib.cld_sampler(_sampler_flags(argument))
    if parameter.kind == "value":
        return lib.cld_by_value(data(_by_value(argument, parameter.name, parameter.dtype)))
    return lib.cld_in(data(argument))
