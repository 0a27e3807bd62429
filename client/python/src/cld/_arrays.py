"""NumPy's arrays as the C library's data, and back. Every job passes through here."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from ._errors import UnsupportedError
from ._library import Pointer, ffi, lib

Array: TypeAlias = npt.NDArray[Any]


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack

_NUMPY_NAMES: dict[int, str] = {
    lib.CLD_BOOL: "bool",
    lib.CLD_I8: "int8",
    lib.CLD_I16: "int16",
    lib.CLD_I32: "int32",
    lib.CLD_I64: "int64",
    lib.CLD_U8: "uint8",
    lib.CLD_U16: "uint16",
    lib.CLD_U32: "uint32",
    lib.CLD_U64: "uint64",
    lib.CLD_F16: "float16",
    lib.CLD_F32: "float32",
    lib.CLD_F64: "float64",
}
TYPE_NAMES: dict[int, str] = {
    **_NUMPY_NAMES,
    # The types of the package ml_dtypes.
    lib.CLD_BF16: "bfloat16",
    lib.CLD_F8E4M3FN: "float8_e4m3fn",
    lib.CLD_F8E4M3FNUZ: "float8_e4m3fnuz",
    lib.CLD_F8E5M2: "float8_e5m2",
    lib.CLD_F8E5M2FNUZ: "float8_e5m2fnuz",
    lib.CLD_U4: "uint4",
    lib.CLD_I4: "int4",
    lib.CLD_F4E2M1: "float4_e2m1fn",
    lib.CLD_F8E8M0: "float8_e8m0fnu",
    lib.CLD_U2: "uint2",
    lib.CLD_I2: "int2",
    lib.CLD_F6E2M3: "float6_e2m3fn",
    lib.CLD_F6E3M2: "float6_e3m2fn",
}
_TYPES = {name: number for number, name in TYPE_NAMES.items()}
_DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(name) for number, name in _NUMPY_NAMES.items()
}
BUFFER_TYPES = {dtype: number for number, dtype in _DTYPES.items()}
_HOST = lib.CLD_PLACE_HOST


def type_of(dtype: npt.DTypeLike) -> int:
    # NumPy knows the types of ml_dtypes by name only once that package is imported.
    name = dtype if isinstance(dtype, str) and dtype in _TYPES else np.dtype(dtype).name
    if name not in _TYPES:
        raise UnsupportedError(f"cld has no element type for {name}")
    return _TYPES[name]


def dtype_of(number: int) -> np.dtype[Any]:
    if number in _DTYPES:
        return _DTYPES[number]
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, TYPE_NAMES[number]))
    return dtype


@lru_cache(maxsize=1024)
def _shape(dims: tuple[int, ...]) -> tuple[int, Pointer]:
    return len(dims), ffi.new("int64_t[]", dims)


def c_shape(dims: Sequence[int]) -> tuple[int, Pointer]:
    """The fields of a `cld_shape`."""
    return _shape(tuple(map(operator.index, dims)))


def shape_of(shape: Pointer) -> tuple[int, ...]:
    return tuple(shape.dims[axis] for axis in range(shape.rank))


def as_array(value: Any) -> Array:
    """The value as an array in the machine's byte order, copied only if it must be."""
    foreign = not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__dlpack__")
    array = np.from_dlpack(value) if foreign else np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def host_data(value: Any, kept: list[object]) -> tuple[Any, ...]:
    """The fields of a `cld_data`. What they point to is added to `kept`."""
    if type(value) is np.ndarray and value.flags.c_contiguous:
        number = BUFFER_TYPES.get(value.dtype)
        if number:
            data = _HOST, number, _shape(value.shape), ffi.from_buffer(value)
            kept.append(data)
            return data
    array = as_array(value)
    elements, strides = ffi.cast("void *", array.ctypes.data), ffi.new("int64_t[]", array.strides)
    strided = _HOST, type_of(array.dtype), _shape(array.shape), elements, strides
    kept += array, strided
    return strided


def copy_result(result: Pointer) -> Array:
    """Copies a job's output, since the library reuses its buffers, and a fork shares them."""
    shape = result.shape
    dims = ffi.unpack(shape.dims, rank) if (rank := shape.rank) else ()
    array = np.empty(dims, _DTYPES.get(result.type) or dtype_of(result.type))
    ffi.memmove(array, result.data, result.bytes)
    return array
