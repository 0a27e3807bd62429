"""What becomes of jobs when a worker dies, hangs, or is brought down by a program."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from support import find_program, wait_until
from support.named import ENDLESS, ZERO, open_name, publish, run_of
from support.processes import frozen
from support.serving import X, Y, add_one, assert_fails, completions, read, ready_worker, result
from support.wire import Connection, adder, floats, memfd, operand, status_of


def kill_after(client, restarts, *requests):
    """Kills the worker once the server has forwarded the requests to it."""
    with frozen(worker := ready_worker(client, restarts=restarts).pid):
        for request in requests:
            client.send(**request)
        client.report()
        os.kill(worker, signal.SIGKILL)


def test_only_jobs_that_change_none_of_their_inputs_are_tried_again(start_daemon):
    with Connection(start_daemon().socket) as client:
        client.load(1)
        client.new_tensor(2)
        client.share(3, memfd(X), 16)
        region = {"shared": 3, "size": 16}
        in_place = {
            "run": {**add_one(region=region)["run"], "outputs": [operand("y", region=region)]}
        }
        jobs = [
            add_one(),
            {"after": [10], **add_one(region=region)},
            add_one(tensor=2),
            in_place,
            {"after": [13], **add_one()},
        ]
        kill_after(
            client,
            0,
            *({"submit": {"handle": handle, **job}} for handle, job in enumerate(jobs, 10)),
        )
        done = completions(client, len(jobs))
        assert result(done[10]) == result(done[11]) == Y
        assert [status_of(done[handle]) for handle in [12, 13, 14]] == ["DEVICE_LOST"] * 3
        assert_fails(client.job(**read(2)), "DEVICE_LOST", "the tensor was lost")


def test_a_job_is_never_tried_again_with_what_has_its_handle_now(start_daemon):
    with Connection(start_daemon().socket) as client:
        client.load(1)
        client.load(5, graph=adder(data=floats(9) * 4))
        client.send(publish={"handle": 5, "name": "other"})
        client.receive("outcome")
        with frozen(worker := ready_worker(client).pid):
            client.send(submit={"handle": 2, **add_one()})
            client.send(release=[1])
            open_name(client, 1, "other")
            os.kill(worker, signal.SIGKILL)
        assert status_of(client.receive("completion")) == "DEVICE_LOST"


def test_a_silent_worker_is_replaced(start_daemon):
    daemon = start_daemon(config="hang = 2s")
    with Connection(daemon.socket) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            assert result(client.job(**add_one())) == Y
    assert "has been silent" in daemon.log


def test_a_slice_that_never_ends_is_a_hang(start_daemon):
    daemon = start_daemon(config="hang = 500ms\nslice = 1h")
    publish(daemon, "endless", ENDLESS)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "endless")
        assert status_of(client.job(**run_of(x=ZERO))) == "DEVICE_LOST"
    assert "was alone on the device" in wait_until(
        lambda: daemon.log.count("another starts") >= 2 and daemon.log
    )


def kill_during_job(observer, restarts, signal_number):
    """Kills the worker during a job. A worker tells the server which program it runs before that
    job takes its scratch memory, so the server then knows which program to blame."""
    worker = ready_worker(observer, restarts=restarts).pid
    wait_until(lambda: observer.report().workers[0].counters.memory > 8 << 20, "the job to start")
    # The driver's compiler catches the first fault signal, and counts on a second.
    with contextlib.suppress(ProcessLookupError):
        wait_until(lambda: os.kill(worker, signal_number), "the worker to die")


@pytest.mark.parametrize("signal_number", [signal.SIGILL, signal.SIGKILL])
def test_a_program_is_refused_for_its_own_faults_only(start_daemon, signal_number):
    daemon = start_daemon(config="slice = 1h")
    publish(daemon, "endless", ENDLESS)
    with Connection(daemon.socket) as client, Connection(daemon.socket) as observer:
        open_name(client, 1, "endless")
        client.load(2)

        client.send(submit={"handle": 10, **run_of(x=ZERO)})
        kill_during_job(observer, 0, signal_number)
        kill_during_job(observer, 1, signal_number)
        assert status_of(client.receive("completion")) == "DEVICE_LOST"
        client.new_tensor(3, 1)
        client.send(
            submit={"handle": 11, "run": {"program": 1, "inputs": [{"name": "x", "tensor": 3}]}}
        )
        kill_during_job(observer, 2, signal_number)
        assert status_of(client.receive("completion")) == "DEVICE_LOST"

        ready_worker(observer, restarts=3)
        assert result(client.job(**add_one(2))) == Y
        status = status_of(client.job(deadline_us=1, **run_of(x=ZERO)))
        assert status == ("DENIED" if signal_number == signal.SIGILL else "DEADLINE")


def test_an_account_is_refused_for_faults_of_ever_new_programs(start_daemon, tmp_path):
    daemon = start_daemon(config=f"slice = 1h\n[tenant t]\nsocket = {tmp_path}/t")
    with Connection(tmp_path / "t") as client, Connection(daemon.socket) as observer:
        client.load(1)
        observer.load(1)
        for crash in range(7):
            assert result(client.job(**add_one())) == Y
            name, handle, side = f"variant{crash}", 10 * crash + 10, 1024 + crash
            publish(
                daemon,
                name,
                ENDLESS.replace("{1024, 1024}", f"{{{side}, {side}}}"),
                "--access",
                "read",
            )
            open_name(client, handle, name)
            client.new_tensor(handle + 1, 1)  # A job that uses a tensor is not tried again.
            run = {"program": handle, "inputs": [{"name": "x", "tensor": handle + 1}]}
            client.send(submit={"handle": handle + 2, "run": run})
            kill_during_job(observer, crash, signal.SIGILL)
            assert status_of(client.receive("completion")) == "DEVICE_LOST"
            ready_worker(observer, restarts=crash + 1)
        assert_fails(client.job(**add_one()), "DENIED", "brought workers down 6 times")
        assert result(observer.job(**add_one())) == Y
        os.kill(daemon.pid, signal.SIGHUP)
        wait_until(lambda: "are reloaded" in daemon.log)
        assert result(client.job(**add_one())) == Y


def test_a_waiting_client_learns_that_its_daemon_died(start_daemon):
    first = start_daemon()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([find_program("survivor")], env=first.env, **pipes) as client:
        client.stdin.write("\n")
        assert client.stdout.readline() == "1 ok\n"
        with frozen(first.status()["workers"][0]["pid"]):
            client.stdin.write("\n")
            wait_until(lambda: any(one["jobs"] for one in first.status()["clients"]), "the job")
            first.kill()
        assert client.stdout.readline() == "disconnected disconnected\n"
        second = start_daemon(socket_path=first.socket)
        client.stdin.write("\n")
        assert client.stdout.readline() == "1 disconnected\n"
        second.stop()
        shutil.rmtree(first.socket.parent)
