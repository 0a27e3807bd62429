"""A client that uses nothing but docs/reference/protocol.md, cld.proto and Python's protobuf.

It shares no code with libcld or with support/wire.py, so that it shows the page to be enough.
"""

import fcntl
import mmap
import os
import re
import socket
import struct
import subprocess

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory, text_format

from support import ROOT
from support.daemon import PATIENCE

PAGE = (ROOT / "docs" / "reference" / "protocol.md").read_text()


class Client:
    def __init__(self, path, messages):
        self.messages = messages
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))

    def send(self, request, descriptors=()):
        """`request` is in protobuf's text format."""
        body = text_format.Parse(request, self.messages["cld.Request"]()).SerializeToString()
        frame = struct.pack("<II", len(body), len(descriptors)) + body
        sent = socket.send_fds(self.socket, [frame], descriptors) if descriptors else 0
        self.socket.sendall(frame[sent:])

    def _read(self, size, descriptors):
        data = b""
        while len(data) < size:
            part, attached, _, _ = socket.recv_fds(self.socket, size - len(data), 16)
            assert part, "the daemon closed the connection"
            data += part
            descriptors += attached
        return data

    def receive(self):
        """The kind of the next reply, its body, and its descriptors."""
        descriptors = []
        size, count = struct.unpack("<II", self._read(8, descriptors))
        reply = self.messages["cld.Reply"].FromString(self._read(size, descriptors))
        assert len(descriptors) == count
        kind = reply.WhichOneof("body")
        return kind, getattr(reply, kind), descriptors


@pytest.fixture
def client(daemon, tmp_path):
    schema = tmp_path / "schema"
    subprocess.run(["protoc-c", f"-o{schema}", "cld.proto"], cwd=ROOT / "proto", check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(schema.read_bytes()).file
    client = Client(daemon.socket, message_factory.GetMessages(files))
    with client.socket:
        yield client


def sealed(data, seals):
    descriptor = os.memfd_create("data", os.MFD_ALLOW_SEALING)
    os.write(descriptor, data)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor


def test_the_exchange_that_the_page_shows(client):
    x = np.float32([-1, 2, -3, 4])
    escaped = "".join(f"\\x{byte:02x}" for byte in x.tobytes())
    exchange = re.search(r"```\n(→ hello .*?)```", PAGE, re.DOTALL)[1]
    replies = {}
    for arrow, message in re.findall(r"([→←]) ([^→←]*)", exchange):
        if arrow == "→":
            client.send(message.replace('"..."', f'"{escaped}"'))
        else:
            kind, replies[kind], _ = client.receive()
            assert kind == message.split()[0]
    (y,) = replies["completion"].outputs
    assert (y.name, list(y.dims)) == ("y", [4])
    assert np.frombuffer(y.data, "<f4").tolist() == [0, 2, 0, 4]


def test_a_large_product_travels_in_memfds(client):
    x, w = np.random.default_rng(0).integers(-8, 8, (2, 128, 128)).astype("<f4")
    blob = sealed(w.tobytes(), fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)
    memory = sealed(x.tobytes(), fcntl.F_SEAL_SHRINK)
    client.send("hello { version: 1 }")
    assert client.receive()[0] == "welcome"
    client.send(
        """load { handle: 1  graph {
            value_count: 3
            constants { value: 2  type: TYPE_F32  dims: [128, 128]  blob: 1 }
            blocks { inputs { name: "x"  value: 1  type: TYPE_F32  dims: [-1, 128] }
                     nodes { op: "MatMul"  opset: 17  inputs: [1, 2]  outputs: 3 }
                     outputs { name: "y"  value: 3 } } } }""",
        [blob],
    )
    client.send(f"share {{ handle: 2  size: {x.nbytes} }}", [memory])
    client.send(
        f"""submit {{ handle: 3  run {{ program: 1  inputs {{
            name: "x"  type: TYPE_F32  dims: [128, 128]
            region {{ shared: 2  size: {x.nbytes} }} }} }} }}"""
    )
    (_, loaded, _), (_, completion, descriptors) = client.receive(), client.receive()
    assert (loaded.message, completion.message) == ("", "")
    region = completion.outputs[0].region
    assert (region.shared, region.size) == (0, x.nbytes)
    with mmap.mmap(descriptors[0], 0, prot=mmap.PROT_READ) as mapped:
        y = np.frombuffer(mapped[region.offset : region.offset + region.size], "<f4")
    for descriptor in blob, memory, *descriptors:
        os.close(descriptor)
    np.testing.assert_array_equal(y.reshape(128, 128), x @ w)
