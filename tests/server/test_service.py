"""The daemon as a service: what it and systemd tell each other, reloading, and stopping."""

import os
import signal
import socket
import subprocess

from support import ROOT, find_program, wait_until
from support.daemon import PATIENCE
from support.processes import frozen
from support.serving import Y, add_one, assert_fails, completions, read, ready_worker, result
from support.wire import Connection, status_of


def test_activation_readiness_and_watchdog(tmp_path, kernel_cache):
    (config := tmp_path / "cld.ini").write_text(f"[tenant a]\nsocket = {tmp_path}/a")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE)
        command = [
            "systemd-socket-activate",
            f"--listen={tmp_path}/a",
            f"--listen={tmp_path}/s",
            f"--setenv=NOTIFY_SOCKET={tmp_path}/notify",
            "--setenv=WATCHDOG_USEC=300000",
            "--setenv=OCL_ICD_VENDORS",
            find_program("cld"),
            "--config",
            config,
            "--cache-dir",
            kernel_cache,
        ]

        def hear(start):
            while not (message := manager.recv(4096)).startswith(start):
                pass
            return message

        with subprocess.Popen(command) as daemon:
            try:
                wait_until((tmp_path / "s").exists)
                with Connection(tmp_path / "s") as user, Connection(tmp_path / "a") as tenant:
                    assert [client.tenant for client in user.report().clients] == ["", "a"]
                    assert user.report().feed == f"ipc://{tmp_path}/s.events"
                    assert tenant.report().pid == daemon.pid
                assert b"STATUS=Serving" in hear(b"READY=1")
                assert hear(b"WATCHDOG=1") == hear(b"WATCHDOG=1")
            finally:
                daemon.terminate()
            hear(b"STOPPING=1")
    assert daemon.returncode == 0
    assert (tmp_path / "s").is_socket()


def test_the_journal_gets_priorities(tmp_path):
    with (tmp_path / "log").open("w") as log:
        stream = os.fstat(log.fileno())
        for named in [f"{stream.st_dev}:{stream.st_ino}", "1:2"]:
            subprocess.run(
                [find_program("cld"), "--config=/none"],
                stderr=log,
                env={"JOURNAL_STREAM": named},
                check=False,
            )
    assert [
        line.partition("cannot")[0] for line in (tmp_path / "log").read_text().splitlines()
    ] == ["<3>cld: ", "cld: error: "]


def test_stopping_finishes_the_jobs_under_way(start_daemon):
    daemon = start_daemon(config="drain = 1h")
    with Connection(daemon.socket) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            client.send(submit={"handle": 2, **add_one()})
            client.send(submit={"handle": 3, "after": [2], **add_one()})
            client.report()
            daemon.process.terminate()
            wait_until(lambda: not daemon.socket.exists())
            client.send(submit={"handle": 4, **add_one()})
        assert {handle: result(job) for handle, job in completions(client, 2).items()} == {
            2: Y,
            3: Y,
        }
        assert status_of(client.goodbye()) == "DISCONNECTED"


def test_stopping_waits_only_so_long(start_daemon):
    daemon = start_daemon(config="drain = 50ms")
    with Connection(daemon.socket) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            client.send(submit={"handle": 2, **add_one()})
            client.report()
            daemon.process.terminate()
            assert status_of(client.goodbye()) == "DISCONNECTED"


def test_a_hangup_reloads_the_quotas(start_daemon):
    daemon = start_daemon(config="[everyone]\ndevice_memory = 1K")

    def reload(text, answer):
        before = daemon.log.count(answer)
        (daemon.socket.parent / "cld.ini").write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.log.count(answer) > before)

    with Connection(daemon.socket) as client:
        client.new_tensor(1, 1000)
        reload("[everyone]\ndevice_memory = lots", "nothing is reloaded")
        client.new_tensor(2, 1000)
        assert_fails(client.job(**read(2)), "OVER_QUOTA", "quota is 1024")
        reload("[everyone]\ndevice_memory = 1M", "are reloaded")
        client.new_tensor(3, 1000)
        assert result(client.job(**read(3))) == bytes(4000)
        reload("[everyone]\nhandles = 1", "are reloaded")
        client.new_tensor(4)
        assert_fails(client.job(**read(4)), "OVER_QUOTA", "the handles quota is 1, and 3")
        assert status_of(client.job(**read(3))) == "OK"


def test_the_default_file_is_valid_with_or_without_its_settings(tmp_path):
    def check(text):
        (tmp_path / "cld.ini").write_text(text)
        command = [find_program("cld"), "--check-config", "--config", tmp_path / "cld.ini"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    text = (ROOT / "systemd" / "cld.ini").read_text()
    lines = [line.lstrip("#;") if line[1:2].strip() else line for line in text.splitlines()]
    assert (
        check(text).returncode == check("\n".join(lines).replace("camera", "root")).returncode == 0
    )
    wrong = check(text + "colour = red")
    assert (wrong.returncode, f"line {len(lines) + 1}: unknown setting" in wrong.stderr) == (
        1,
        True,
    )
