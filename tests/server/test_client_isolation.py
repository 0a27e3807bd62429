"""No client stalls another, and none leaves anything behind."""

import contextlib
import os
import resource
import select
import subprocess
from pathlib import Path
from unittest.mock import ANY

import pytest

from support import wait_until
from support.processes import descriptor_count, frozen
from support.serving import X, Y, add_one, assert_fails, assert_serves, read, ready_worker, result
from support.wire import Connection, frame, memfd, operand, status_of


def flood(client, frames):
    """Sends until the daemon stops reading, and returns how many frames went whole."""
    for sent, data in enumerate(frames):
        while data:
            if not select.select([], [client.socket], [], 1)[1]:
                return sent
            data = data[client.socket.send(data) :]
    raise AssertionError("the daemon read without limit")


def client_count(observer):
    return len(observer.report().clients)


def test_idle_clients_hold_up_nobody(daemon):
    with (
        Connection(daemon.socket, hello=False),
        Connection(daemon.socket),
        Connection(daemon.socket) as halfway,
    ):
        halfway.send_bytes(frame(submit={"handle": 1, **add_one()})[:-3])
        assert_serves(daemon)


def test_a_client_that_does_not_read_is_paused_and_loses_nothing(daemon):
    with Connection(daemon.socket) as deaf:
        sent = flood(deaf, [frame(query={}) * 100] * 100_000)
        assert_serves(daemon)
        for _ in range(sent * 100):
            deaf.receive("report")


def many_jobs():
    return (frame(submit={"handle": handle, **add_one()}) for handle in range(10, 100_000))


def large_jobs():
    submit = add_one(data=bytes(1 << 20))
    return (frame(submit={"handle": handle, **submit}) for handle in range(10, 100))


def unanswered_requests():
    return [frame(release=[2], new_tensor={"handle": 2, "type": "TYPE_F32"}) * 100] * 100_000


@pytest.mark.parametrize("frames", [many_jobs, large_jobs, unanswered_requests])
def test_a_client_that_outruns_the_worker_is_paused_and_can_still_leave(start_daemon, frames):
    daemon = start_daemon()  # The shared daemon has Python clients that await collection.
    with Connection(daemon.socket) as observer, Connection(daemon.socket) as hasty:
        hasty.load(1)
        with frozen(ready_worker(observer).pid):
            flood(hasty, frames())
            assert max(client.jobs for client in observer.report().clients) <= 4096
            hasty.close()
            wait_until(lambda: client_count(observer) == 1, "the client to be dropped")
    assert_serves(daemon)


def test_a_paused_client_goes_on_when_the_worker_does(daemon):
    with Connection(daemon.socket) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            sent = flood(client, many_jobs())
        assert all(result(client.receive("completion")) == Y for _ in range(sent))


def test_a_thousand_clients(daemon):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Connection(daemon.socket)) for _ in range(1000)]
        for client in clients:
            client.new_tensor(1)
            client.send(submit={"handle": 2, **read(1)})
        assert all(result(client.receive("completion")) == bytes(16) for client in clients)


def test_the_daemon_outlasts_a_shortage_of_descriptors(start_daemon):
    daemon = start_daemon()
    with Connection(daemon.socket) as first:
        first.load(1)
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        assert limits[0] == limits[1]

        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (64, limits[1]))
        with Connection(daemon.socket, hello=False) as refused:
            assert_fails(refused.goodbye(), "BUSY", "descriptors")
        first.share(2, memfd(X), 16)
        assert_fails(first.job(**add_one(region={"shared": 2, "size": 16})), "BUSY", "descriptors")

        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with Connection(daemon.socket, hello=False) as waiting:
            waiting.send(hello={"version": 1})
            wait_until(lambda: "have to wait" in daemon.log, "accept to fail")
            assert result(first.job(**add_one())) == Y
            resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
            waiting.receive("welcome")


def holdings(daemon, observer):
    report = observer.report()
    worker = report.workers[0]
    return {
        "clients": len(report.clients),
        "tensors": worker.counters.tensors,
        "queued": worker.counters.queued,
        "programs": worker.counters.programs,
        "memory": worker.counters.memory,
        "server's descriptors": descriptor_count(daemon.pid),
        "worker's descriptors": descriptor_count(worker.pid),
        "worker's mappings": Path(f"/proc/{worker.pid}/maps").read_text().count("memfd:test"),
    }


def take_some_of_everything(client):
    client.load(1)
    client.new_tensor(2, count=1 << 20)
    client.share(3, memfd(bytes(4 << 20)), 4 << 20)
    source = operand(count=1 << 20, region={"shared": 3, "size": 4 << 20})
    assert status_of(client.job(copy={"source": source, "target": {"tensor": 2}})) == "OK"
    assert result(client.job(**add_one())) == Y


@pytest.mark.parametrize("ending", ["release", "close", "kill"])
def test_all_is_freed_when_a_client_is_done(start_daemon, ending):
    daemon = start_daemon()
    with Connection(daemon.socket) as observer, Connection(daemon.socket) as client:
        worker = ready_worker(observer).pid
        wait_until(lambda: client_count(observer) == 2, "the first connection to go")
        expected = holdings(daemon, observer)
        take_some_of_everything(client)
        assert holdings(daemon, observer)["memory"] >= 4 << 20
        mine = observer.report().clients[1]
        assert (mine.pid, mine.uid) == (os.getpid(), os.getuid())
        assert (mine.programs, mine.tensors, mine.shared, mine.jobs) == (1, 1, 1, 0)

        if ending == "release":
            client.send(release=[1, 2, 3])
            expected["memory"] = ANY  # The worker pools freed blocks until a client leaves.
        else:
            expected["clients"] -= 1
            expected["server's descriptors"] -= 1
        if ending == "close":
            client.close()
        if ending == "kill":
            with frozen(worker):
                for handle in range(10, 50):
                    client.send(submit={"handle": handle, "after": range(10, handle), **read(2)})
                assert client.report().clients[1].jobs == 40
                with subprocess.Popen(["sleep", "600"], pass_fds=[client.socket.fileno()]) as heir:
                    client.close()
                    heir.kill()

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: holdings(daemon, observer) == expected)
        assert holdings(daemon, observer) == expected


def test_a_large_handle_costs_no_more_than_a_small_one(start_daemon):
    daemon = start_daemon()

    def kibibytes(pid):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Connection(daemon.socket)) for _ in range(16)]
        pids = [daemon.pid, ready_worker(clients[0]).pid]
        before = sum(map(kibibytes, pids))
        for client in clients:
            client.new_tensor(1 << 20)
            assert status_of(client.job(copy={"source": {"tensor": 1 << 20}})) == "OK"
        assert sum(map(kibibytes, pids)) - before < 64 << 10


def test_stopping_cancels_events_that_can_no_longer_be_completed(start_daemon):
    daemon = start_daemon(config="drain = 1h")
    with Connection(daemon.socket) as client:
        client.send(submit={"handle": 1, "gate": {}})
        client.report()
        daemon.stop()
        assert status_of(client.receive("completion")) == "DISCONNECTED"
