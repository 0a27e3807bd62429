"""A request that the daemon does not know in full fails alone, and replies name their requests."""

import os

import pytest

from support import Daemon, wait_until
from support.processes import descriptor_count
from support.remote import Keys, RemoteConnection, buffer_count
from support.serving import X, Y, add_one, assert_fails, read, result
from support.wire import HEADER, Connection, Request, adder, memfd, operand, status_of

FIELD_99 = b"\x98\x06\x01"
REQUEST_127 = b"\xfa\x07\x00"
REGION = {"shared": 2, "size": 16}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def served(keys, kernel_cache):
    with Daemon(cache_dir=kernel_cache, config=keys.config()) as daemon:
        yield daemon


def still_served(connection):
    """Loads `adder()` as handle 1, which must still run after the test."""
    with connection:
        assert status_of(connection.load(1)) == "OK"
        yield connection
        assert result(connection.job(**add_one())) == Y


@pytest.fixture
def local(served):
    yield from still_served(Connection(served.socket))


@pytest.fixture
def remote(served, keys):
    yield from still_served(RemoteConnection(served, keys, "alice"))


@pytest.fixture(params=["local", "remote"])
def client(request):
    return request.getfixturevalue(request.param)


def send(client, request, fds=()):
    body = request.SerializeToString()
    client.send_bytes(HEADER.pack(len(body), len(fds)) + body, fds)


def messages_in(message):
    """The message, and every message inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(child)


def with_unknown_field(**fields):
    """The request once for each message in it, with an unknown field there, and the complaint."""
    for place in range(len(list(messages_in(Request(**fields))))):
        request = Request(**fields)
        message = list(messages_in(request))[place]
        message.MergeFromString(FIELD_99)
        yield request, f"knows no field 99 of {message.DESCRIPTOR.name}"


def unknown_request(**fields):
    request = Request(**fields)
    request.MergeFromString(REQUEST_127)
    return request


def answer(client, kind, request_id):
    """The body of the next reply, which must be of this kind and name this request."""
    reply = client.receive_any()
    assert (reply.WhichOneof("body"), reply.request_id) == (kind, request_id), reply
    return getattr(reply, kind)


# Unknown kinds of request


def test_an_unknown_request_fails_alone_between_others(client):
    client.send(id=1, query={})
    send(client, unknown_request(id=2))
    client.send(id=3, query={})
    answer(client, "report", 1)
    assert_fails(answer(client, "outcome", 2), "UNSUPPORTED", "knows no request number 127")
    answer(client, "report", 3)


def test_an_unknown_request_still_releases(client):
    client.new_tensor(2)
    send(client, unknown_request(release=[2]))
    assert status_of(client.receive("outcome")) == "UNSUPPORTED"
    assert_fails(client.job(**read(2)), "INVALID", "unknown")


@pytest.mark.parametrize("fields", [{}, {"query": {}}], ids=["unknown kind", "unknown field"])
def test_the_descriptors_of_an_unknown_request_are_closed(served, local, fields):
    before = descriptor_count(served.pid)
    for _ in range(20):
        send(local, unknown_request(**fields), [memfd(Y) for _ in range(16)])
        assert status_of(local.receive("outcome")) == "UNSUPPORTED"
    local.share(2, memfd(X), 16)
    assert result(local.job(**add_one(region=REGION))) == Y
    assert descriptor_count(served.pid) <= before + 1


def test_an_unknown_request_cannot_come_before_hello(served):
    with Connection(served.socket, hello=False) as client:
        send(client, unknown_request())
        assert_fails(client.goodbye(), "INVALID", "Hello must be the first")


# Unknown fields


def test_hello_may_have_unknown_fields(served):
    for request, _ in with_unknown_field(id=5, hello={"version": 2}):
        with Connection(served.socket, hello=False) as client:
            send(client, request)
            assert answer(client, "welcome", 5).version == 1


def test_a_load_with_an_unknown_field_fails_and_so_do_its_jobs(client):
    graph = {**adder(), "metadata": [{"key": "k"}], "sources": [{"headers": [{}]}]}
    graph["blocks"][0]["nodes"][0]["attributes"] = [{"name": "a"}]
    load = {"handle": 2, "graph": graph, "fillers": [{}], "owner": {}}
    for request, words in with_unknown_field(id=7, release=[2], load=load):
        send(client, request)
        loaded = answer(client, "loaded", 7)
        assert loaded.handle == 2
        assert_fails(loaded, "UNSUPPORTED", words)
        assert_fails(client.job(**add_one(program=2)), "UNSUPPORTED", words)


@pytest.mark.parametrize(
    "work",
    [
        {**add_one(), "spill": REGION},
        {"prepare": {"program": 1, "inputs": [operand(), operand(region=REGION)]}},
        {"copy": {"source": {"tensor": 3, "view": {}}, "target": {"tensor": 3}}},
        {"call": {"arguments": [{"operand": {}}]}},
        {"blas": {"arguments": [{}]}},
        {"gate": {}},
    ],
    ids=lambda work: next(iter(work)),
)
def test_a_job_with_an_unknown_field_fails_and_cancels_its_successors(client, work):
    for request, words in with_unknown_field(id=7, release=[2], submit={"handle": 2, **work}):
        send(client, request)
        completion = answer(client, "completion", 7)
        assert completion.handle == 2
        assert_fails(completion, "UNSUPPORTED", words)
        assert_fails(client.job(after=[2], **add_one()), "CANCELLED", words)


def test_a_tensor_with_an_unknown_field_fails_the_jobs_that_use_it(client):
    tensor = {"handle": 2, "type": "TYPE_F32", "dims": [4]}
    for request, words in with_unknown_field(release=[2], new_tensor=tensor):
        send(client, request)
        assert_fails(client.job(**read(2)), "UNSUPPORTED", words)


def test_shared_memory_with_an_unknown_field_fails_the_jobs_that_use_it(client):
    for request, words in with_unknown_field(release=[2], share={"handle": 2, "size": 16}):
        send(client, request, [] if isinstance(client, RemoteConnection) else [memfd(X)])
        assert_fails(client.job(**add_one(region=REGION)), "UNSUPPORTED", words)


@pytest.mark.parametrize(
    "body",
    [
        {"query": {}},
        {"publish": {"handle": 1, "name": "never"}},
        {"unpublish": {"name": "never", "owner": {}}},
        {"open_tensor": {"handle": 2, "name": "never", "owner": {}}},
    ],
    ids=lambda body: next(iter(body)),
)
def test_a_question_with_an_unknown_field_gets_an_outcome(client, body):
    for request, words in with_unknown_field(id=7, release=[2], **body):
        send(client, request)
        assert_fails(answer(client, "outcome", 7), "UNSUPPORTED", words)
        if "open_tensor" in body:
            assert_fails(client.job(**read(2)), "UNSUPPORTED", words)
    assert not client.report().entries


@pytest.mark.parametrize("kind", ["cancel", "signal"])
def test_a_cancel_or_signal_with_an_unknown_field_leaves_its_job_alone(client, kind):
    client.send(submit={"handle": 2, "gate": {}})
    for request, words in with_unknown_field(id=7, **{kind: {"job": 2}}):
        send(client, request)
        assert_fails(answer(client, "outcome", 7), "UNSUPPORTED", words)
    assert result(client.job(**add_one())) == Y
    client.send(signal={"job": 2})
    assert status_of(client.receive("completion")) == "OK"


def test_a_write_with_an_unknown_field_fails_its_target(remote):
    for request, words in with_unknown_field(id=7, write={"handle": 2, "data": X}):
        remote.send(release=[2], share={"handle": 2, "size": 16})
        send(remote, request)
        remote.write(2, X)
        assert_fails(answer(remote, "outcome", 7), "UNSUPPORTED", words)
        assert_fails(remote.job(**add_one(region=REGION)), "UNSUPPORTED", words)


def test_a_blob_with_an_unknown_field_fails_its_load(remote):
    for request, words in with_unknown_field(id=7, release=[3], new_blob={"handle": 2, "size": 16}):
        send(remote, request)
        remote.write(2, X)
        assert_fails(answer(remote, "outcome", 7), "UNSUPPORTED", words)
        assert_fails(remote.load(3, graph=adder(blob=1), blobs=[2]), "UNSUPPORTED", words)


def test_a_load_with_an_unknown_field_releases_its_blobs(served, remote):
    load = {"handle": 3, "graph": adder(blob=1), "blobs": [2]}
    for _ in range(2):
        assert status_of(remote.new_blob(2, 16)) == "OK"
        remote.write(2, X)
        send(remote, unknown_request(release=[3], load=load))
        assert_fails(remote.receive("loaded"), "UNSUPPORTED", "field 127 of Request")
    wait_until(lambda: buffer_count(served) == 0, "the blob's release")


# Unknown enum values and flags


def call_with(**argument):
    return {"call": {"program": 1, "arguments": [argument]}}


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ({**add_one(), "priority": 3}, "value 3 of Submit.priority"),
        ({"run": {"program": 1, "inputs": [{"type": 99}]}}, "value 99 of Operand.type"),
        (call_with(kind=7), "value 7 of Argument.kind"),
        (call_with(kind="KIND_READ", flags=5), "flag 4 of Argument.flags"),
        (call_with(kind="KIND_SAMPLER", flags=33), "flag 32 of Argument.flags"),
        ({"blas": {"arguments": [{"flags": 8}]}}, "flag 8 of Argument.flags"),
        ({"prepare": {"program": 1, "explain": 17}}, "flag 16 of Prepare.explain"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_with_an_unknown_value_fails(local, work, words):
    assert_fails(local.job(**work), "UNSUPPORTED", words)


def test_other_requests_with_unknown_values_fail(local):
    assert_fails(local.load(2, batching=3), "UNSUPPORTED", "value 3 of Load.batching")
    graph = adder()
    graph["blocks"][0]["outputs"][0]["type"] = 99
    assert_fails(local.load(3, graph=graph), "UNSUPPORTED", "value 99 of Port.type")
    graph = adder()
    graph["blocks"][0]["nodes"][0]["attributes"] = [{"kind": 6}]
    assert_fails(local.load(4, graph=graph), "UNSUPPORTED", "value 6 of Attribute.kind")
    local.send(publish={"handle": 1, "name": "never", "access": 3})
    assert_fails(local.receive("outcome"), "UNSUPPORTED", "value 3 of Publish.access")


# Replies name their requests


def test_each_reply_names_its_request(client):
    client.send(id=2**64 - 1, submit={"handle": 2, "gate": {}})
    client.send(id=11, load={"handle": 3, "graph": adder()})
    answer(client, "loaded", 11)
    client.send(id=12, submit={"handle": 4, **add_one()})
    answer(client, "completion", 12)
    client.send(id=13, unpublish={"name": "never"})
    answer(client, "outcome", 13)
    client.send(id=14, signal={"job": 2})
    answer(client, "completion", 2**64 - 1)


def test_two_loads_under_one_handle_are_told_apart(local):
    local.send(id=1, load={"handle": 2, "graph": adder(data=os.urandom(16))})
    local.send(id=2, release=[2], load={"handle": 2, "graph": adder(), "device": 99})
    replies = [local.receive_any() for _ in range(2)]
    statuses = {reply.request_id: status_of(reply.loaded) for reply in replies}
    assert statuses == {1: "OK", 2: "INVALID"}


def test_chunks_name_their_job(remote):
    count = 1 << 20
    remote.new_tensor(2, count)
    for handle in 3, 4:
        remote.send(id=100 + handle, submit={"handle": handle, **read(2)})
    for handle in 3, 4:
        answer(remote, "completion", 100 + handle)
        received = 0
        while received < 4 * count:
            received += len(answer(remote, "chunk", 100 + handle).data)


def test_goodbye_names_only_the_request_that_caused_it(served):
    with Connection(served.socket) as client:
        client.send(id=4, new_tensor={"handle": 0})
        answer(client, "goodbye", 4)
    with Connection(served.socket) as client:
        client.send(id=4)
        client.send_bytes(HEADER.pack(3, 0) + b"\xff\xff\xff")
        answer(client, "goodbye", 0)


def test_a_client_that_gives_no_ids_is_sent_none(client):
    client.send(id=1, query={})
    client.send(query={})
    client.send(submit={"handle": 2, **add_one()})
    for kind, request_id in [("report", 1), ("report", 0), ("completion", 0)]:
        answer(client, kind, request_id)
