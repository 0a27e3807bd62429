"""A connection to the daemon, from which all else is made."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import numpy.typing as npt

from ._arrays import ArrayLike, as_array, c_shape, type_of
from ._device import Device, describe_device, selector
from ._graph import Graph
from ._kernels import Kernels, build
from ._library import (
    FilePath,
    Pointer,
    c_text,
    ffi,
    interruptibly,
    lib,
    library,
    listed,
    own,
    sized,
    text,
)
from ._program import LoadOptions, Program, load_options
from ._tensor import Tensor
from ._watcher import Watcher

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _c_owner(owner: str | int | None) -> Pointer:
    return ffi.NULL if owner is None else c_text(str(owner))


class Client:
    """Connects at once, and again by itself after a fork or a restart of the daemon.

    `socket` and `device` default to $CLD_SOCKET and $CLD_DEVICE. If no device matches, the best
    stands in with a warning, unless `require_device` is set. The connection closes once the client
    and all that was made from it are gone. With `own_kernels` it can `build`, and gets a worker of
    its own.

    `token`, `certificate`, `key` and `authority` are for a socket of tls://HOST:PORT, and default
    to $CLD_TOKEN, $CLD_CERTIFICATE, $CLD_KEY and $CLD_AUTHORITY. All but the token are PEM files.
    """

    def __init__(
        self,
        socket: FilePath | None = None,
        *,
        device: str | int | None = None,
        require_device: bool = False,
        label: str | None = None,
        weight: int = 1,
        own_kernels: bool = False,
        token: str | None = None,
        certificate: FilePath | None = None,
        key: FilePath | None = None,
        authority: FilePath | None = None,
    ) -> None:
        options = sized(
            "cld_connect_options",
            socket=socket,
            device=selector(device),
            require_device=bool(require_device),
            label=label,
            weight=weight,
            own_kernels=bool(own_kernels),
            token=token,
            certificate=certificate,
            key=key,
            authority=authority,
        )
        self._handle = interruptibly(lambda: own("client", lib.cld_connect(options)))
        self._watcher = Watcher(self._handle)
        if warning := text(lib.cld_client_warning(self._handle)):
            warnings.warn(warning, RuntimeWarning, stacklevel=2)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "cld's objects cannot be pickled: fork, or open the model or its name in each process"
        )

    @property
    def devices(self) -> list[Device]:
        """All of the daemon's devices, best first."""
        return [describe_device(device) for device in listed(lib.cld_device_at, self._handle)]

    @property
    def device(self) -> Device:
        """The device of programs and tensors that name no other."""
        return describe_device(lib.cld_device_find(self._handle, ffi.NULL))

    def graph(self) -> Graph:
        return Graph(self, own("graph", lib.cld_graph_new(self._handle)))

    def load(self, path: FilePath | bytes, **options: Unpack[LoadOptions]) -> Program:
        """Loads an ONNX file, or the bytes of a model that has no external data."""
        reader = library("cld-onnx")
        load = reader.cld_onnx_load_bytes if isinstance(path, bytes) else reader.cld_onnx_load
        source = (path, len(path)) if isinstance(path, bytes) else (c_text(path),)
        arguments = self._handle, *source, load_options(**options)
        return Program(self, interruptibly(lambda: own("program", load(*arguments))))

    def build(
        self,
        source: str,
        *,
        defines: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        options: str | None = None,
        file_name: str | None = None,
        device: str | int | None = None,
    ) -> Kernels:
        """Compiles OpenCL C, which can include only `headers`. A failure's text has the log."""
        return build(self, source, defines or {}, headers or {}, options, file_name, device)

    def zeros(
        self,
        shape: Sequence[int],
        dtype: npt.DTypeLike = np.float32,
        *,
        device: str | int | None = None,
        resizable: bool = False,
    ) -> Tensor:
        """A resident tensor of zeros. If resizable, it takes the shape of what is written to it."""
        options = sized("cld_tensor_options", device=selector(device), resizable=bool(resizable))
        pointer = lib.cld_tensor_new(self._handle, type_of(dtype), c_shape(shape), options)
        return Tensor(self, own("tensor", pointer))

    def tensor(
        self, contents: ArrayLike, *, device: str | int | None = None, resizable: bool = False
    ) -> Tensor:
        """A resident tensor that holds a copy of an array."""
        array = as_array(contents)
        tensor = self.zeros(array.shape, array.dtype, device=device, resizable=resizable)
        tensor.write(array)
        return tensor

    def open_program(self, name: str, *, owner: str | int | None = None) -> Program:
        """A published program: this account's, or else an administrator's.

        Another account's program needs its `owner`: a user's name or number, or "tenant:NAME".
        """
        arguments = self._handle, _c_owner(owner), c_text(name)
        handle = interruptibly(lambda: own("program", lib.cld_open_program_of(*arguments)))
        return Program(self, handle)

    def open_tensor(self, name: str, *, owner: str | int | None = None) -> Tensor:
        """A published tensor, which is found as `open_program` finds a program."""
        arguments = self._handle, _c_owner(owner), c_text(name)
        handle = interruptibly(lambda: own("tensor", lib.cld_open_tensor_of(*arguments)))
        return Tensor(self, handle)

    def unpublish(self, name: str, *, owner: str | int | None = None) -> None:
        """Frees a name. Clients that have opened it are not affected."""
        arguments = self._handle, _c_owner(owner), c_text(name)
        interruptibly(lambda: own("job", lib.cld_unpublish_of(*arguments)))
