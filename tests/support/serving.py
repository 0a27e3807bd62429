"""Small jobs, and checks on their replies, for tests that speak the protocol."""

import contextlib
import resource

from support import wait_until
from support.wire import Connection, floats, operand, status_of

X = floats(1, 2, 3, 4)
Y = floats(2, 3, 4, 5)


def add_one(program=1, **source):
    """The fields of a job that runs `adder()`, on X unless `source` gives another place."""
    return {"run": {"program": program, "inputs": [operand(**(source or {"data": X}))]}}


def read(tensor):
    return {"copy": {"source": {"tensor": tensor}}}


def result(completion):
    assert status_of(completion) == "OK", completion.message
    return completion.outputs[0].data


def assert_fails(reply, status, words):
    assert (status_of(reply), words in reply.message) == (status, True), reply


def assert_serves(daemon, device=0):
    with Connection(daemon.socket) as client:
        client.load(1, device=device)
        assert result(client.job(**add_one())) == Y


def ready_worker(client, device=0, restarts=0):
    """The report on a worker, once it is ready after that many restarts."""

    def look():
        worker = client.report().workers[device]
        return worker if (worker.state, worker.restarts) == ("ready", restarts) else None

    return wait_until(look, "the worker")


@contextlib.contextmanager
def many_sockets():
    """An ExitStack, under which this process may open as many files as its hard limit allows."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        yield stack


def completions(client, count):
    """The next Completions, by handle. None may come twice."""
    received = {(done := client.receive("completion")).handle: done for _ in range(count)}
    assert len(received) == count
    return received
