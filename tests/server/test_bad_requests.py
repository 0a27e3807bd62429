"""Broken framing closes one connection, and a bad request fails alone."""

import fcntl
import os
import random

import pytest

from support.serving import X, Y, add_one, assert_fails, assert_serves, completions, read, result
from support.wire import HEADER, Connection, adder, floats, frame, memfd, operand, status_of

BLOB_SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE


@pytest.fixture
def client(daemon):
    """A client with `adder()` as handle 1, which must still be served after the test."""
    with Connection(daemon.socket) as connection:
        assert status_of(connection.load(1)) == "OK"
        yield connection
        assert result(connection.job(**add_one())) == Y


def raw(body, fd_count=0):
    return HEADER.pack(len(body), fd_count) + body


def tensor(handle):
    return frame(new_tensor={"handle": handle, "type": "TYPE_F32"})


def test_a_newer_client_is_welcomed_in_the_daemons_version(daemon):
    with Connection(daemon.socket, hello=False) as client:
        client.send(hello={"version": 7, "capabilities": ["teleportation"]})
        welcome = client.receive("welcome")
    assert (welcome.version, list(welcome.capabilities), len(welcome.instance)) == (1, [], 16)
    assert welcome.devices[0].name


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (frame(query={}), "INVALID", "Hello must be the first"),
        (frame(hello={}), "UNSUPPORTED", "protocol"),
        (b"GET / HTTP/1.1\r\n\r\n", "INVALID", "size limit"),
        (HEADER.pack(1 << 20, 0), "INVALID", "size limit"),
        (b"\x04", "DEADLINE", "no Hello"),
    ],
    ids=["no hello", "version 0", "http", "large hello", "silence"],
)
def test_a_bad_handshake_closes(daemon, data, status, words):
    with Connection(daemon.socket, hello=False) as client:
        client.send_bytes(data)
        assert_fails(client.goodbye(), status, words)


@pytest.mark.parametrize(
    ("data", "fd_count", "status", "words"),
    [
        (raw(b"\xff\xff\xff"), 0, "INVALID", "well-formed"),
        (HEADER.pack((64 << 20) + 1, 0), 0, "INVALID", "size limit"),
        (raw(b"", 17), 0, "INVALID", "too many descriptors"),
        (frame(1, share={"handle": 1}), 0, "INVALID", "lacks its descriptors"),
        (frame(1, query={}), 1, "INVALID", "takes none"),
        (frame(), 1, "INVALID", "outside any frame"),
        (frame(16, load={"handle": 1}), 40, "INVALID", "too many descriptors"),
        (frame(hello={"version": 1}), 0, "INVALID", "come once"),
        (tensor(0), 0, "INVALID", "out of range"),
        (tensor((1 << 20) + 1), 0, "INVALID", "out of range"),
        (tensor(1 << 20) * 2, 0, "INVALID", "in use"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_protocol_closes(daemon, data, fd_count, status, words):
    with Connection(daemon.socket) as client:
        client.send_bytes(data, [memfd(b"") for _ in range(fd_count)])
        assert_fails(client.goodbye(), status, words)
    assert_serves(daemon)


def test_a_message_that_would_expand_enormously_is_refused(daemon):
    blocks = [{"nodes": [{}] * 200_000}]
    with Connection(daemon.socket) as client:
        client.send(load={"handle": 1, "graph": {"blocks": blocks}})
        assert_fails(client.goodbye(), "INVALID", "well-formed")


def test_frames_can_arrive_byte_by_byte(client):
    for byte in frame(submit={"handle": 2, **add_one()}):
        client.send_bytes(bytes([byte]))
    assert result(client.receive("completion")) == Y


def test_damaged_jobs_never_harm_the_daemon(daemon):
    chance = random.Random(1)
    region = {"shared": 3, "size": 16}
    run = {"program": 1, "inputs": [operand(region=region)], "outputs": [operand("y", tensor=2)]}
    job = frame(submit={"handle": 4, "run": run, "spill": region})
    for _ in range(200):
        damaged = bytearray(job)
        damaged[chance.randrange(HEADER.size, len(job))] = chance.choice([0, 1, 2, 3, 4, 127])
        with Connection(daemon.socket) as client:
            client.load(1)
            client.new_tensor(2)
            client.share(3, memfd(X), 16)
            client.send_bytes(bytes(damaged) + frame(query={}))
            assert client.receive_any().WhichOneof("body")
    assert_serves(daemon)


@pytest.mark.parametrize(
    ("submit", "status", "words"),
    [
        (add_one(program=0), "INVALID", "handle 0 should be a program, but is unknown"),
        (add_one(program=1 << 31), "INVALID", "unknown"),
        (add_one(program=2), "INVALID", "should be a program, but is a tensor"),
        (add_one(tensor=3), "INVALID", "should be a tensor, but is shared memory"),
        (add_one(tensor=4), "INVALID", "handle 4 should be a tensor, but is unknown"),
        (add_one(tensor=5), "INVALID", "there is no device 99"),
        (add_one(region={"shared": 0, "size": 16}), "INVALID", "should be shared memory"),
        (add_one(region={"shared": 3, "offset": 4, "size": 16}), "INVALID", "outside"),
        (add_one(region={"shared": 3, "offset": 2**64 - 8, "size": 16}), "INVALID", "outside"),
        (add_one(region={"shared": 3, "offset": 8, "size": 2**64 - 4}), "INVALID", "outside"),
        ({**add_one(), "spill": {"shared": 3, "size": 17}}, "INVALID", "outside"),
        ({**add_one(), "after": [999]}, "INVALID", "waits for itself"),
        ({**add_one(), "after": [1]}, "INVALID", "should be a job"),
        ({**add_one(), "after": [999] * 1025}, "INVALID", "can wait for 1024"),
        ({**add_one(), "priority": 9}, "UNSUPPORTED", "priority"),
        ({"run": {"program": 1, "inputs": [operand()]}}, "INVALID", "has no data"),
        ({"run": {"program": 1, "outputs": [operand("y", data=X)]}}, "INVALID", "must go to"),
        ({"prepare": {"program": 1, "inputs": [operand(tensor=4)]}}, "INVALID", "unknown"),
        ({"copy": {}}, "INVALID", "needs a source"),
        ({"copy": {"target": {"tensor": 2}}}, "INVALID", "needs a source"),
        ({"copy": {"source": operand(data=X)}}, "INVALID", "a tensor on at least one side"),
        ({}, "UNSUPPORTED", "no work"),
    ],
)
def test_a_bad_job_fails_alone(client, submit, status, words):
    client.new_tensor(2)
    client.share(3, memfd(X), 16)
    client.new_tensor(4)
    client.send(release=[4, 4, 77])
    client.new_tensor(5, device=99)
    assert_fails(client.job(**submit), status, words)


def test_handles_are_private_to_a_connection(daemon, client):
    client.new_tensor(2)
    with Connection(daemon.socket) as other:
        other.send(release=[1, 2])
        assert_fails(other.job(**add_one()), "INVALID", "unknown")
        assert_fails(other.job(**read(2)), "INVALID", "unknown")
    assert result(client.job(**read(2))) == floats(0, 0, 0, 0)


def pipe_end():
    reading, writing = os.pipe()
    os.close(writing)
    return reading


def reopened(fd, flags):
    again = os.open(f"/proc/self/fd/{fd}", flags)
    os.close(fd)
    return again


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: [memfd(X, seals=0)], "not sealed against shrinking"),
        (lambda: [memfd(X[:8])], "has 8 bytes, not the 16"),
        (lambda: [memfd(X, BLOB_SEALS)], "not writable"),
        (lambda: [reopened(memfd(X), os.O_RDONLY)], "not writable"),
        (lambda: [pipe_end()], "not an ordinary memfd"),
        (list, "came with 0"),
        (lambda: [memfd(X), memfd(X)], "came with 2"),
    ],
)
def test_bad_shared_memory_fails_the_jobs_that_use_it(client, make, words):
    client.send(make(), share={"handle": 2, "size": 16})
    assert_fails(client.job(**add_one(region={"shared": 2, "size": 16})), "INVALID", words)


@pytest.mark.parametrize(
    ("make", "fields", "status", "words"),
    [
        (lambda: [memfd(X)], {}, "INVALID", "not sealed against writing"),
        (lambda: [memfd(X, fcntl.F_SEAL_WRITE)], {}, "INVALID", "not sealed against shrinking"),
        (lambda: [pipe_end()], {}, "INVALID", "not an ordinary memfd"),
        (lambda: [memfd(X[:8], BLOB_SEALS)], {}, "INVALID", "constant"),
        (list, {}, "INVALID", "constant"),
        (list, {"graph": None}, "INVALID", "no graph"),
        (list, {"device": 99}, "INVALID", "no device 99"),
        (list, {"precision": 9}, "UNSUPPORTED", "precision"),
        (list, {"matmul": 9}, "UNSUPPORTED", "matmul"),
    ],
)
def test_a_failed_load_fails_its_jobs_with_the_reason(client, make, fields, status, words):
    client.send(make(), load={"handle": 2, "graph": adder(blob=1), **fields})
    client.send(submit={"handle": 3, **add_one(program=2)})
    replies = [client.receive_any() for _ in range(2)]
    assert {reply.WhichOneof("body") for reply in replies} == {"loaded", "completion"}
    for reply in replies:
        assert_fails(getattr(reply, reply.WhichOneof("body")), status, words)
    assert_fails(client.job(**add_one(program=2)), status, words)


def test_constants_and_data_travel_in_memfds(client):
    client.load(2, [memfd(bytes(64) + X, BLOB_SEALS)], graph=adder(blob=1, offset=64))
    memory = memfd(Y + bytes(16))
    client.share(3, os.dup(memory), 32)
    source, target = ({"shared": 3, "offset": offset, "size": 16} for offset in (0, 16))
    run = {"program": 2, "inputs": [operand(region=source)]}
    result(client.job(run={**run, "outputs": [operand("y", region=target)]}))
    assert os.pread(memory, 16, 16) == floats(3, 5, 7, 9)
    os.close(memory)


def test_a_programs_handle_can_be_reused_before_it_has_loaded(client):
    first = frame(load={"handle": 2, "graph": {}})
    second = frame(release=[2], load={"handle": 2, "graph": adder(data=X)})
    client.send_bytes(first + second)
    assert [status_of(client.receive("loaded")) for _ in range(2)] == ["INVALID", "OK"]
    assert result(client.job(**add_one(program=2))) == floats(2, 4, 6, 8)


def test_jobs_outlive_the_handles_of_all_that_they_use(client):
    client.load(2)
    client.new_tensor(3)
    job = frame(submit={"handle": 4, **add_one(program=2, tensor=3)})
    client.send_bytes(job + frame(release=[2, 3, 4]))
    assert result(completions(client, 1)[4]) == floats(1, 1, 1, 1)
    assert result(client.job(4, **add_one())) == Y


def test_a_client_holds_only_so_many_descriptors(client):
    for handle in range(1000, 1000 + 1025):
        client.share(handle, memfd(X), 16)
    assert_fails(client.job(**add_one(region={"shared": 2024, "size": 16})), "OVER_QUOTA", "1024")
    client.send(release=[1000, 2024])
    client.share(2024, memfd(X), 16)
    assert result(client.job(**add_one(region={"shared": 2024, "size": 16}))) == Y


@pytest.mark.parametrize("name", ["é" * 900, "a" + "é" * 900], ids=["even", "odd"])
def test_a_message_cuts_a_long_name_between_characters(client, name):
    """Python's protobuf cannot read a reply that has half a character."""
    unknown, misfit = adder(), adder(dims=[3], data=floats(1) * 3)
    unknown["blocks"][0]["nodes"][0]["op"] = misfit["blocks"][0]["nodes"][0]["name"] = name
    client.send(load={"handle": 2, "name": name})
    for reply in [
        client.receive("loaded"),
        client.load(3, graph=unknown),
        client.load(4, graph=misfit),
        client.load(5, padded_dimension=name),
        client.job(blas={"routine": name}),
        client.job(prepare={"program": 1, "after_pass": name}),
    ]:
        assert name[:20] in reply.message
