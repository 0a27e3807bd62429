"""Memory that stays on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from ._arrays import TYPE_NAMES, Array, ArrayLike, copy_result, dtype_of, host_data, shape_of
from ._device import Device, describe_device
from ._errors import InvalidError
from ._job import Access, Job, JobOptions, access_level, finish, job_options
from ._library import Pointer, c_text, ffi, interruptibly, lib, own

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import Client


class Tensor:
    """A resident tensor. Jobs that touch it take effect in the order submitted."""

    def __init__(self, client: Client, handle: Pointer) -> None:
        self._client, self._handle = client, handle
        # A job may bind dozens of tensors, and each call of the library gives up the GIL.
        self._data = lib.cld_in_tensor(handle)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(lib.cld_tensor_type(self._handle))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the tensor was made with, even if it has been resized since."""
        return shape_of(lib.cld_tensor_shape(self._handle))

    @property
    def device(self) -> Device:
        return describe_device(lib.cld_tensor_device(self._handle))

    def read(self) -> Array:
        job = self.submit_read()._handle
        finish(job)
        return _contents(job)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidError("a resident tensor cannot be seen as an array without a copy")
        return np.asarray(self.read(), dtype)

    def write(self, source: ArrayLike | Tensor) -> None:
        """Copies from the host, or from a tensor on any device, of the same type and shape."""
        finish(self.submit_write(source)._handle)

    def submit_read(self, **options: Unpack[JobOptions]) -> Job[Array]:
        job = lib.cld_read(self._handle, ffi.NULL, job_options(**options))
        return Job(self._client._watcher, ffi.gc(job, lib.cld_job_free), _contents)

    def submit_write(self, source: ArrayLike | Tensor, **options: Unpack[JobOptions]) -> Job[None]:
        kept: list[object] = []
        job = lib.cld_write(self._handle, c_data(source, kept), job_options(**options))
        return Job(self._client._watcher, ffi.gc(job, lib.cld_job_free), lambda _: None)

    def publish(self, name: str, access: Access = "private") -> None:
        """Lets other processes open the tensor, for as long as this object lives."""
        arguments = self._handle, c_text(name), access_level(access)
        interruptibly(lambda: own("job", lib.cld_publish_tensor(*arguments)))

    def __repr__(self) -> str:
        return f"<cld.Tensor {TYPE_NAMES[lib.cld_tensor_type(self._handle)]}{list(self.shape)}>"


def _contents(job: Pointer) -> Array:
    return copy_result(lib.cld_job_output_at(job, 0))


def data_of(value: object, kept: list[object]) -> Any:
    """What initialises a `cld_data`. What that points to is added to `kept`."""
    if isinstance(value, Tensor):
        kept.append(value)
        return value._data
    return host_data(value, kept)


def c_data(value: object, kept: list[object]) -> Pointer:
    """A `cld_data` to pass by value. cffi is sure to zero the other fields only in `ffi.new`."""
    return ffi.new("cld_data *", data_of(value, kept))[0]
