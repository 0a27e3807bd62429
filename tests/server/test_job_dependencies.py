"""Jobs that wait for each other, cancellation, and workers that die while jobs run."""

import fcntl
import os
import signal

import pytest

from support import wait_until
from support.processes import frozen
from support.serving import X, Y, add_one, assert_fails, completions, read, ready_worker, result
from support.wire import Connection, adder, floats, memfd, operand, status_of

TWO_DEVICES = {"POCL_DEVICES": "pthread basic"}


@pytest.fixture
def client(daemon):
    with Connection(daemon.socket) as connection:
        connection.load(1)
        yield connection


def increment(tensor):
    places = {"inputs": [operand(tensor=tensor)], "outputs": [operand("y", tensor=tensor)]}
    return {"run": {"program": 1, **places}}


def submit_chain(client, handles):
    for handle in handles:
        after = [handle - 1] if handle > handles[0] else []
        client.send(submit={"handle": handle, "after": after, **increment(2)})


def test_a_long_chain_runs_in_order(client):
    client.new_tensor(2)
    handles = range(1000, 4000)
    with frozen(ready_worker(client).pid):
        submit_chain(client, handles)
        client.report()
    ended = completions(client, len(handles))
    assert list(ended) == list(handles)
    assert result(client.job(after=[handles[-1]], **read(2))) == floats(len(handles)) * 4


def test_cancelling_a_link_cancels_the_rest_of_the_chain(client):
    client.new_tensor(2)
    handles = range(1000, 4000)
    with frozen(ready_worker(client).pid):
        submit_chain(client, handles)
        for _ in range(2):
            client.send(cancel={"job": handles[2]})
        client.report()
    ended = completions(client, len(handles))
    assert [status_of(ended[handle]) for handle in handles] == ["OK"] * 2 + ["CANCELLED"] * 2998
    assert ended[handles[-1]].message == ended[handles[3]].message
    assert "the client cancelled" in ended[handles[-1]].message
    assert result(client.job(**read(2))) == floats(2, 2, 2, 2)


def test_a_failure_is_remembered_until_its_job_is_released(client):
    client.send(submit={"handle": 10, **add_one(program=77)})
    client.receive("completion")
    assert_fails(client.job(after=[10], **add_one()), "CANCELLED", "handle 77")
    client.send(release=[10])
    assert_fails(client.job(after=[10], **add_one()), "INVALID", "handle 10")


def test_a_job_waits_for_every_predecessor(client):
    with frozen(ready_worker(client).pid):
        client.send(submit={"handle": 10, **add_one()})
        client.send(submit={"handle": 11, **add_one(data=b"too short")})
        client.send(submit={"handle": 12, "after": [10, 10], **add_one()})
        client.send(submit={"handle": 13, "after": [10, 11, 12], **add_one()})
        client.send(release=[10, 11], query={})
        client.receive("report")
    ended = completions(client, 4)
    assert [status_of(ended[h]) for h in range(10, 14)] == ["OK", "INVALID", "OK", "CANCELLED"]


def test_cancelling_what_is_not_under_way_does_nothing(client):
    client.send(submit={"handle": 10, **add_one()})
    client.receive("completion")
    for handle in [0, 1, 10, 77]:
        client.send(cancel={"job": handle})
    assert result(client.job(after=[10], **add_one())) == Y


def test_the_handle_of_a_job_under_way_cannot_be_reused(client):
    with frozen(ready_worker(client).pid):
        client.send(submit={"handle": 10, **add_one()})
        client.send(release=[10], submit={"handle": 10, **add_one()})
        assert_fails(client.goodbye(), "INVALID", "in use")


def test_a_killed_worker_is_replaced(start_daemon):
    with Connection(start_daemon().socket) as client:
        blob = memfd(floats(1) * 4, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)
        client.load(1, [blob], graph=adder(blob=1))
        client.new_tensor(2)
        client.share(3, memfd(X), 16)
        from_shared = add_one(region={"shared": 3, "size": 16})
        assert result(client.job(**from_shared)) == Y

        victim = ready_worker(client).pid
        with frozen(victim):
            submit_chain(client, range(10, 20))
            client.send(load={"handle": 4, "graph": adder(data=X)})
            client.report()
            os.kill(victim, signal.SIGKILL)
        for completion in completions(client, 10).values():
            assert_fails(completion, "DEVICE_LOST", "died")
        assert_fails(client.receive("loaded"), "DEVICE_LOST", "died")
        worker = client.report().workers[0]
        assert worker.state != "ready" or worker.pid != victim

        assert result(client.job(**from_shared)) == Y
        assert_fails(client.job(**read(2)), "DEVICE_LOST", "lost")
        assert_fails(client.job(**increment(2)), "DEVICE_LOST", "lost")
        client.send(release=[2])
        client.new_tensor(2)
        assert result(client.job(**read(2))) == bytes(16)
        assert ready_worker(client, restarts=1).pid != victim


def test_a_worker_that_cannot_start_is_tried_less_and_less_often(start_daemon, tmp_path):
    driver = tmp_path / "pocl.icd"
    driver.symlink_to("/etc/OpenCL/vendors/pocl.icd")
    daemon = start_daemon(env={"OCL_ICD_VENDORS": str(tmp_path)})
    with Connection(daemon.socket) as client:
        client.load(1)
        driver.rename(tmp_path / "away")
        os.kill(ready_worker(client).pid, signal.SIGKILL)
        wait_until(lambda: "another starts in 100 ms" in daemon.log, "the delay to grow")
        assert client.report().workers[0].state != "ready"
        assert_fails(client.job(**add_one()), "DEVICE_LOST", "died")

        (tmp_path / "away").rename(driver)
        wait_until(lambda: client.report().workers[0].state == "ready", "the worker")
        assert result(client.job(**add_one())) == Y


def test_two_devices(start_daemon):
    with Connection(start_daemon(env=TWO_DEVICES).socket) as client:
        client.load(1, device=0)
        client.load(2, device=1)
        client.new_tensor(3, device=0)
        client.new_tensor(4, device=1)
        assert_fails(client.job(**add_one(1, tensor=4)), "INVALID", "is on device 1")

        # One device hands its result to the other in shared memory.
        client.share(5, memfd(bytes(16)), 16)
        region = {"shared": 5, "size": 16}
        produce = {**add_one(1)["run"], "outputs": [operand("y", region=region)]}
        victim = ready_worker(client, device=0).pid
        with frozen(victim):
            client.send(submit={"handle": 10, "run": produce})
            client.send(submit={"handle": 11, "after": [10], **add_one(2, region=region)})
            assert result(client.job(**add_one(2))) == Y
        assert result(completions(client, 2)[11]) == floats(3, 4, 5, 6)

        with frozen(victim):
            client.new_tensor(6)
            client.send(submit={"handle": 12, **add_one(1, tensor=6)})
            client.send(submit={"handle": 13, "after": [12], **add_one(2)})
            client.report()
            os.kill(victim, signal.SIGKILL)
        ended = completions(client, 2)
        assert_fails(ended[12], "DEVICE_LOST", "device 0")
        assert_fails(ended[13], "CANCELLED", "device 0")
        assert result(client.job(**read(4))) == bytes(16)
        assert client.report().workers[1].restarts == 0
