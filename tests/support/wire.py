"""A client that speaks the protocol directly, and so can say what libcld never would.

Messages are written as dictionaries of their fields.
"""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .build import ROOT
from .daemon import PATIENCE

Fields = dict[str, Any]

HEADER = struct.Struct("<II")


def _load_schema() -> Any:
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(
            ["protoc-c", f"-I{ROOT / 'proto'}", f"-o{output.name}", "cld.proto"], check=True
        )
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(output.name).read_bytes())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(files.file[0])
    return pool


_SCHEMA = _load_schema()
Request = message_factory.GetMessageClass(_SCHEMA.FindMessageTypeByName("cld.Request"))
Reply = message_factory.GetMessageClass(_SCHEMA.FindMessageTypeByName("cld.Reply"))


def status_of(message: Any) -> str:
    """The name of a message's status, such as "INVALID"."""
    value = _SCHEMA.FindEnumTypeByName("cld.Status").values_by_number[message.status]
    return str(value.name).removeprefix("STATUS_")


def frame(fd_count: int = 0, **request: Any) -> bytes:
    body: bytes = Request(**request).SerializeToString()
    return HEADER.pack(len(body), fd_count) + body


def memfd(data: bytes, seals: int = fcntl.F_SEAL_SHRINK) -> int:
    fd = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.write(fd, data)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


def floats(*values: float) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def operand(name: str = "x", count: int = 4, **place: Any) -> Fields:
    """A vector of f32."""
    return {"name": name, "type": "TYPE_F32", "dims": [count], **place}


def adder(**constant: Any) -> Fields:
    """The graph y = x + c on four floats. `constant` says where c is: by default, ones."""
    return {
        "value_count": 3,
        "constants": [
            {"value": 2, "type": "TYPE_F32", "dims": [4], **(constant or {"data": floats(1) * 4})}
        ],
        "blocks": [
            {
                "inputs": [{"name": "x", "value": 1, "type": "TYPE_F32", "dims": [4]}],
                "nodes": [{"op": "Add", "opset": 17, "inputs": [1, 2], "outputs": [3]}],
                "outputs": [{"name": "y", "value": 3}],
            }
        ],
    }


class Connection:
    """A blocking connection to a daemon. It sends Hello unless told not to."""

    def __init__(
        self, path: Path, hello: bool = True, own_kernels: bool = False, progress: bool = False
    ) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE / 2)
        if hello:
            capabilities = ["own_kernels"] * own_kernels + ["progress"] * progress
            self.send(hello={"version": 1, "capabilities": capabilities})
            self.welcome = self.receive("welcome")

    def send(self, fds: Sequence[int] = (), **request: Any) -> None:
        """Sends a Request, and closes `fds`."""
        self.send_bytes(frame(len(fds), **request), fds)

    def send_bytes(self, data: bytes, fds: Sequence[int] = ()) -> None:
        sent = socket.send_fds(self.socket, [data], fds) if fds else 0
        for fd in fds:
            os.close(fd)
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the daemon closed the connection")
            data += part
        return data

    def receive_any(self) -> Any:
        size, _ = HEADER.unpack(self._read(HEADER.size))
        return Reply.FromString(self._read(size))

    def receive(self, kind: str) -> Any:
        """The body of the next reply, which must be of this kind."""
        reply = self.receive_any()
        assert reply.WhichOneof("body") == kind, f"expected {kind}, got {reply}"
        return getattr(reply, kind)

    def goodbye(self) -> Any:
        """The daemon's last reply, after which it must have closed."""
        goodbye = self.receive("goodbye")
        try:
            extra = self._read(1)
        except ConnectionResetError:
            return goodbye
        raise AssertionError(f"{extra!r} came after Goodbye")

    def report(self) -> Any:
        self.send(query={})
        return self.receive("report")

    def load(self, handle: int, fds: Sequence[int] = (), **fields: Any) -> Any:
        """Loads `adder()`, unless there is a graph among the fields."""
        self.send(fds, load={"handle": handle, "graph": adder(), **fields})
        return self.receive("loaded")

    def new_tensor(self, handle: int, count: int = 4, **fields: Any) -> None:
        self.send(new_tensor={"handle": handle, "type": "TYPE_F32", "dims": [count], **fields})

    def share(self, handle: int, fd: int, size: int) -> None:
        self.send([fd], share={"handle": handle, "size": size})

    def job(self, handle: int = 999, **submit: Any) -> Any:
        """Runs a job to its Completion, and releases it."""
        self.send(submit={"handle": handle, **submit})
        completion = self.receive("completion")
        assert completion.handle == handle
        self.send(release=[handle])
        return completion

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
