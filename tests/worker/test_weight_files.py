"""A program's original weights leave memory for a file."""

import fcntl
import os
import signal
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import wait_until
from support.inference import parse_model
from support.wire import HEADER, Connection, Reply, memfd, operand

pytestmark = pytest.mark.usefixtures("needs_a_disk")

SOON = "weights_to_disk = 1ms\ninterpreter = never"
TABLE = np.arange(1 << 20, dtype=np.float32)
GAP = b"no part of any constant".ljust(64)
ROWS = np.array([5, 1 << 19, 7, -1])
LOOKUP = {
    "value_count": 3,
    "constants": [{"value": 2, "type": "TYPE_F32", "dims": [TABLE.size], "blob": 1, "offset": 64}],
    "blocks": [
        {
            "inputs": [{"name": "x", "value": 1, "type": "TYPE_I64", "dims": [4]}],
            "nodes": [{"op": "Gather", "opset": 17, "inputs": [2, 1], "outputs": [3]}],
            "outputs": [{"name": "y", "value": 3}],
        }
    ],
}


def holds_memfd(pid):
    links = [os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
    held = "".join(links) + Path(f"/proc/{pid}/maps").read_text()
    return "memfd:cld-constants" in held or "memfd:test" in held


def worker_of(daemon):
    return daemon.status()["workers"][0]["pid"]


def connect(daemon):
    client = Connection(daemon.socket, hello=False)
    client.send(hello={"version": 1, "capabilities": ["weight_files"]})
    assert client.receive("welcome").capabilities == ["weight_files"]
    return client


def load(client):
    blob = memfd(GAP + TABLE.tobytes() + GAP, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)
    return client.load(1, [blob], graph=LOOKUP)


def receive_file(client):
    header, (fd,), _, _ = socket.recv_fds(client.socket, HEADER.size, 1)
    reply = Reply.FromString(client.socket.recv(HEADER.unpack(header)[0]))
    return reply.weight_file, os.fdopen(fd, "rb")


def looks_up(client):
    x = {**operand(data=ROWS.tobytes()), "type": "TYPE_I64"}
    completion = client.job(run={"program": 1, "inputs": [x]})
    return completion.outputs[0].data == TABLE[ROWS].tobytes()


def test_the_file_has_the_constants_alone_and_serves_a_new_worker(start_daemon):
    daemon = start_daemon(config=SOON)
    with connect(daemon) as client:
        digest = load(client).digest
        message, file = receive_file(client)
        with file:
            assert (message.program, message.digest) == (1, digest)
            assert file.read() == bytes(len(GAP)) + TABLE.tobytes()
            assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            status = os.fstat(file.fileno())
            assert (status.st_nlink, status.st_mode & 0o777) == (0, 0o400)
        worker = worker_of(daemon)
        assert looks_up(client)
        assert not holds_memfd(daemon.pid) and not holds_memfd(worker)
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: worker_of(daemon) not in (0, worker))
        assert looks_up(client)


def test_equal_programs_share_one_file(start_daemon):
    daemon = start_daemon(config=SOON)
    with connect(daemon) as first, connect(daemon) as second:
        load(first)
        load(second)
        with receive_file(first)[1] as one, receive_file(second)[1] as other:
            assert os.path.sameopenfile(one.fileno(), other.fileno())


def test_a_client_that_opens_a_name_gets_no_file(start_daemon, tmp_path):
    model = parse_model("g (int64[4] x) => (float[4] y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, tmp_path / "model.onnx")
    daemon = start_daemon(config="weights_to_disk = 500ms\ninterpreter = never")
    daemon.cldctl("load", tmp_path / "model.onnx", "--name", "table")
    with connect(daemon) as opener, connect(daemon) as later:
        opener.send(load={"handle": 1, "name": "table"})
        assert not opener.receive("loaded").status
        load(later)
        receive_file(later)[1].close()  # Leases take their turns in order.
        assert looks_up(opener)  # It would fail on any reply but the Completion.
    assert not holds_memfd(daemon.pid)


@pytest.mark.parametrize("obstacle", ["the setting", "a limit on files"])
def test_weights_that_cannot_move_stay_in_memory(start_daemon, obstacle):
    if obstacle == "the setting":
        daemon = start_daemon(config=SOON.replace("1ms", "0"))
    else:
        daemon = start_daemon(config=SOON, launcher=["prlimit", f"--fsize={3 << 20}"])
    with connect(daemon) as client:
        load(client)
        assert looks_up(client) and looks_up(client)
        assert holds_memfd(daemon.pid) and holds_memfd(worker_of(daemon))
    assert "another starts" not in daemon.log
