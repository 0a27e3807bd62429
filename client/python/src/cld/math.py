"""Arithmetic with no graph to build: any operator, and BLAS. Each call starts a job.

The job runs on the device of its first tensor, or else on the client's device. BLAS takes float32
or float64. A routine's last operand is changed in place if it is a tensor, and the job's result is
then None. An array is left as it is, and the result is a new array.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ._arrays import Array, ArrayLike, copy_result
from ._client import Client
from ._job import Job, JobOptions, job_options
from ._library import Pointer, c_text, ffi, interruptibly, keeping, lib, sized
from ._tensor import Tensor, c_data, data_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["apply", "axpy", "dot", "gemm", "gemv", "ger", "nrm2", "syrk", "trsm"]

_Data: TypeAlias = ArrayLike | Tensor


def _attribute(name: str, value: Any, kept: list[object]) -> Pointer:
    kept.append(key := c_text(name))
    if isinstance(value, str):
        kept.append(string := c_text(value))
        return lib.cld_string_attribute(key, string)
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if all(isinstance(item, numbers.Integral) for item in items):
        make, array = lib.cld_ints_attribute, ffi.new("int64_t[]", items)
    elif all(isinstance(item, numbers.Real) for item in items):
        make, array = lib.cld_floats_attribute, ffi.new("double[]", items)
    else:
        raise TypeError(f'attribute "{name}" cannot be {value!r}')
    kept.append(array)
    return make(key, len(items), array)


def _array(result: Pointer) -> Array | None:
    return copy_result(result) if result and result.data else None


def apply(
    client: Client,
    op: str,
    inputs: Sequence[_Data | None],
    attributes: Mapping[str, float | str | Sequence[float]] | None = None,
    *,
    outputs: Sequence[Tensor | None] = (None,),
    opset: int | None = None,
    **options: Unpack[JobOptions],
) -> Job[list[Array | None]]:
    """Any operator, as ONNX specifies it: by default in opset 23. None omits an input.

    Each of `outputs` is a tensor to write, which leaves None in the result, or None for an array.
    """
    kept: list[object] = []

    def all_data(values: Sequence[object]) -> Pointer:
        return ffi.new("cld_data[]", [() if one is None else data_of(one, kept) for one in values])

    settings = [_attribute(*pair, kept) for pair in (attributes or {}).items()]
    operation = sized(
        "cld_operation",
        op=op,
        opset=opset,
        input_count=len(inputs),
        inputs=all_data(inputs),
        output_count=len(outputs),
        outputs=all_data(outputs),
        attribute_count=len(settings),
        attributes=ffi.new("cld_attribute[]", settings),
    )
    arguments = client._handle, keeping(operation, kept), job_options(**options)
    handle = interruptibly(lambda: ffi.gc(lib.cld_apply(*arguments), lib.cld_job_free))
    names = [c_text(str(index)) for index in range(len(outputs))]
    return Job(
        client._watcher, handle, lambda job: [_array(lib.cld_job_output(job, n)) for n in names]
    )


def _start(client: Client, routine: Any, options: JobOptions, *arguments: object) -> Job[Any]:
    """Starts a BLAS routine. Each operand comes in a tuple of one, to tell it from a factor."""
    kept: list[object] = []
    given = [c_data(one[0], kept) if isinstance(one, tuple) else one for one in arguments]
    job = ffi.gc(routine(client._handle, *given, job_options(**options)), lib.cld_job_free)
    return Job(client._watcher, job, lambda ended: _array(lib.cld_job_output_at(ended, 0)))


def _flags(**chosen: bool) -> int:
    return sum(getattr(lib, f"CLD_{name.upper()}") for name, on in chosen.items() if on)


def axpy(
    client: Client, x: _Data, y: _Data, *, alpha: float = 1, **options: Unpack[JobOptions]
) -> Job[Array | None]:
    """y += alpha x"""
    return _start(client, lib.cld_axpy, options, alpha, (x,), (y,))


def dot(client: Client, x: _Data, y: _Data, **options: Unpack[JobOptions]) -> Job[Array]:
    return _start(client, lib.cld_dot, options, (x,), (y,))


def nrm2(client: Client, x: _Data, **options: Unpack[JobOptions]) -> Job[Array]:
    return _start(client, lib.cld_nrm2, options, (x,))


def gemv(
    client: Client,
    a: _Data,
    x: _Data,
    y: _Data,
    *,
    alpha: float = 1,
    beta: float = 0,
    transpose_a: bool = False,
    **options: Unpack[JobOptions],
) -> Job[Array | None]:
    """y = alpha A x + beta y"""
    flags = _flags(transpose_a=transpose_a)
    return _start(client, lib.cld_gemv, options, flags, alpha, (a,), (x,), beta, (y,))


def ger(
    client: Client, x: _Data, y: _Data, a: _Data, *, alpha: float = 1, **options: Unpack[JobOptions]
) -> Job[Array | None]:
    """A += alpha x y'"""
    return _start(client, lib.cld_ger, options, alpha, (x,), (y,), (a,))


def gemm(
    client: Client,
    a: _Data,
    b: _Data,
    c: _Data,
    *,
    alpha: float = 1,
    beta: float = 0,
    transpose_a: bool = False,
    transpose_b: bool = False,
    **options: Unpack[JobOptions],
) -> Job[Array | None]:
    """C = alpha A B + beta C"""
    flags = _flags(transpose_a=transpose_a, transpose_b=transpose_b)
    return _start(client, lib.cld_gemm, options, flags, alpha, (a,), (b,), beta, (c,))


def syrk(
    client: Client,
    a: _Data,
    c: _Data,
    *,
    alpha: float = 1,
    beta: float = 0,
    transpose_a: bool = False,
    upper: bool = False,
    **options: Unpack[JobOptions],
) -> Job[Array | None]:
    """C = alpha A A' + beta C, in the lower or the upper triangle of C."""
    flags = _flags(transpose_a=transpose_a, upper=upper)
    return _start(client, lib.cld_syrk, options, flags, alpha, (a,), beta, (c,))


def trsm(
    client: Client,
    a: _Data,
    b: _Data,
    *,
    alpha: float = 1,
    transpose_a: bool = False,
    upper: bool = False,
    right: bool = False,
    unit_diagonal: bool = False,
    **options: Unpack[JobOptions],
) -> Job[Array | None]:
    """B becomes the X for which A X = alpha B or, with `right`, X A = alpha B. A is a triangle."""
    flags = _flags(transpose_a=transpose_a, upper=upper, right=right, unit_diagonal=unit_diagonal)
    return _start(client, lib.cld_trsm, options, flags, alpha, (a,), (b,))
