"""A GPU that shares the host's memory works in a client's. A CPU with the GPU's kernels is one."""

import ctypes
import mmap
import os
import threading

import numpy as np
import pytest

from support import wait_until
from support.named import described, open_name, publish
from support.wire import Connection, memfd, status_of

MIB = 1 << 20
SIZE = 16 * MIB
MODEL = "g (float[N] x, int64[N] at) => (float[N] y) { picked = Gather(x, at)  y = Neg(picked) }"


class Client:
    """Runs MODEL on arrays in one piece of shared memory."""

    def __init__(self, connection, fd):
        self.connection, self.jobs = connection, 0
        os.ftruncate(fd, SIZE)
        self.memory = mmap.mmap(fd, SIZE)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        connection.share(2, os.dup(fd), SIZE)
        open_name(connection, 1, "gather")

    def arrays(self, count, x_at=0, y_at=SIZE // 4):
        places = [("f", x_at), ("q", SIZE // 2), ("f", y_at)]
        return [np.frombuffer(self.memory, dtype, count, offset) for dtype, offset in places]

    def operand(self, name, array):
        region = {"shared": 2, "offset": array.ctypes.data - self.start, "size": array.nbytes}
        return {**described(name, array), "region": region}

    def run(self, x, at, y):
        self.jobs += 1
        inputs, outputs = [self.operand("x", x), self.operand("at", at)], [self.operand("y", y)]
        return status_of(
            self.connection.job(run={"program": 1, "inputs": inputs, "outputs": outputs})
        )

    def check(self, count, **offsets):
        x, at, y = self.arrays(count, **offsets)
        generator = np.random.default_rng(self.jobs)
        x[:], at[:] = generator.random(count), generator.permutation(count)
        expected = -x[at]
        assert self.run(x, at, y) == "OK"
        np.testing.assert_array_equal(y, expected)


@pytest.fixture
def integrated(start_daemon):
    daemon = start_daemon(config="kernels = gpu\ninterpreter = never")
    publish(daemon, "gather", MODEL)
    return daemon


@pytest.fixture
def client(integrated):
    """Its memory is pinned, which touches every page."""
    with Connection(integrated.socket) as connection, os.fdopen(memfd(b"")) as file:
        facts = {fact.key: fact.value for fact in connection.welcome.devices[0].facts}
        if facts["shares_host_memory"] != "1":
            pytest.skip("the device has memory of its own")
        started = Client(connection, file.fileno())
        started.check(64)
        wait_until(lambda: os.fstat(file.fileno()).st_blocks * 512 >= SIZE, "the pinning")
        for _ in range(20):
            started.check(64)
        yield started


def test_large_operands_take_no_memory_of_the_device(integrated, client):
    for _ in range(2):
        client.check(MIB)
    wait_until(lambda: integrated.status()["workers"][0]["jobs"] >= client.jobs)
    assert integrated.status()["workers"][0]["memory"] < MIB


def test_unaligned_and_overlapping_operands_are_right(client):
    client.check(4096, x_at=4, y_at=SIZE // 4 + 8)
    client.check(4096, y_at=0)
    client.check(4096, y_at=1024)


def test_a_client_that_changes_its_memory_spoils_only_its_own_job(integrated, client):
    x, at, y = client.arrays(MIB // 4)
    done = threading.Event()

    def meddle():
        while not done.is_set():
            at[::7] = 1 << 40
            client.memory.madvise(mmap.MADV_REMOVE)

    meddler = threading.Thread(target=meddle)
    meddler.start()
    try:
        assert {client.run(x, at, y) for _ in range(10)} <= {"OK", "INVALID"}
    finally:
        done.set()
        meddler.join()
    client.check(4096)
    assert "another starts" not in integrated.log
