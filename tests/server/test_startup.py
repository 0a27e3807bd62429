"""The command line, the configuration, the socket, finding devices, and stopping."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import DaemonError, find_program, wait_until
from support.processes import frozen, is_running
from support.serving import assert_fails, assert_serves, ready_worker
from support.wire import Connection


@pytest.fixture
def folder():
    """With a path short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        yield Path(path)


def environment(folder, **variables):
    """One in which every default place is inside `folder`."""
    others = {k: v for k, v in os.environ.items() if k not in ("CLD_SOCKET", "XDG_CACHE_HOME")}
    return {**others, "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), **variables}


def cld(folder, *arguments):
    """Runs a daemon that is expected to exit by itself."""
    command = [find_program("cld"), *arguments]
    done = subprocess.run(command, env=environment(folder), capture_output=True, timeout=120)
    assert b"Sanitizer" not in done.stderr
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


@contextlib.contextmanager
def running(folder, *arguments, **variables):
    """Gives the socket on which a daemon says that it listens."""
    command = [find_program("cld"), *arguments]
    env = environment(folder, **variables)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            announcement = next(line for line in process.stderr if "listening on" in line)
            yield Path(announcement.partition("listening on ")[2].strip())
        finally:
            process.terminate()
        assert "Sanitizer" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--help"], 0, "--cache-dir DIR"),
        (["--version"], 0, "cld 0."),
        (["--frobnicate"], 2, "--frobnicate"),
        (["--socket"], 2, "requires an argument"),
        (["--socket", ""], 2, "--socket is empty"),
        (["start"], 2, 'unexpected argument "start"'),
        (["--socket", "{}/" + "s" * 110], 1, "too long"),
        (["--socket", "{}/file"], 1, "is not a socket"),
        (["--socket", "{}/file/cld.sock"], 1, "cannot listen on"),
        (["--cache-dir", "{}/file"], 1, "cannot use the cache folder"),
        (["--config", "{}/missing.ini"], 1, "missing.ini: No such file"),
        (["--config", "{}"], 1, "Is a directory"),
    ],
)
def test_command_line(folder, arguments, status, words):
    (folder / "file").write_text("precious")
    actual, printed = cld(folder, *(argument.format(folder) for argument in arguments))
    assert (actual, words in printed) == (status, True), printed
    assert (folder / "file").read_text() == "precious"
    assert not list(folder.rglob("*.sock"))


def test_default_places(folder):
    with running(folder) as path:
        assert path == folder / "cld/cld.sock"
        assert (folder / ".cache/cld").stat().st_mode & 0o777 == 0o700
    with running(folder, CLD_SOCKET=f"{folder}/a/b/s", XDG_CACHE_HOME=f"{folder}/c") as path:
        assert path == folder / "a/b/s"
        assert (folder / "c/cld").is_dir()


def test_flags_beat_the_file_which_beats_the_environment(folder):
    config = folder / "cld.ini"
    config.write_text("socket = ~/file.sock\ncache_dir = ~/file-cache\n")
    flags = ["--config", config, "--cache-dir", folder / "flag-cache"]
    with running(folder, *flags, CLD_SOCKET=f"{folder}/variable.sock") as path:
        assert path == folder / "file.sock"
    assert [cache.name for cache in folder.glob("*-cache")] == ["flag-cache"]


def test_a_mistake_in_the_configuration_names_its_line(start_daemon):
    with pytest.raises(DaemonError, match=r"status 1:\n.*cld.ini, line 3: matmul must be auto"):
        start_daemon(config="[cld]\n\nmatmul = fast\n")


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(start_daemon, folder):
    path = folder / "cld.sock"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    daemon = start_daemon(socket_path=path)
    status, printed = cld(folder, "--socket", path)
    assert (status, "already listening" in printed) == (1, True)
    assert_serves(daemon)


def test_a_daemon_removes_no_socket_but_its_own(start_daemon, folder):
    path = folder / "cld.sock"
    first = start_daemon(socket_path=path)
    path.unlink()
    second = start_daemon(socket_path=path)
    first.stop()
    assert_serves(second)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(start_daemon, folder, number):
    daemon = start_daemon(socket_path=folder / "cld.sock")
    with Connection(daemon.socket) as client:
        client.load(1)
        worker = ready_worker(client).pid
        daemon.process.send_signal(number)
        assert_fails(client.goodbye(), "DISCONNECTED", "stopping")
    assert daemon.process.wait() == 0
    assert not is_running(worker)
    assert not daemon.socket.exists()


def test_even_a_stuck_worker_dies_with_the_daemon(start_daemon):
    daemon = start_daemon()
    with Connection(daemon.socket) as client, frozen(worker := ready_worker(client).pid):
        daemon.kill()
        wait_until(lambda: not is_running(worker), "the worker to die")


def test_with_no_device_it_says_what_to_install(start_daemon, folder):
    with pytest.raises(DaemonError, match=r"status 1:\n.*no OpenCL device.*pocl-opencl-icd"):
        start_daemon(env={"OCL_ICD_VENDORS": str(folder)}, socket_path=folder / "cld.sock")
    assert not list(folder.iterdir())


def device_names(daemon):
    with Connection(daemon.socket) as client:
        return [device.name for device in client.welcome.devices]


def test_devices_keep_their_order_whatever_the_drivers(start_daemon):
    orders = [start_daemon(env={"POCL_DEVICES": o}) for o in ["pthread basic", "basic pthread"]]
    assert device_names(orders[0]) == device_names(orders[1])
    assert len(set(device_names(orders[0]))) == 2


def test_two_platforms(start_daemon, tmp_path):
    simulator = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"))
    (tmp_path / "oclgrind.icd").write_text(f"{simulator}\n")
    (tmp_path / "pocl.icd").symlink_to("/etc/OpenCL/vendors/pocl.icd")
    daemon = start_daemon(env={"OCL_ICD_VENDORS": str(tmp_path)})
    with Connection(daemon.socket) as client:
        platforms = [device.platform for device in client.welcome.devices]
        assert platforms == ["Portable Computing Language", "Oclgrind"]
        assert len({ready_worker(client, device).pid for device in range(2)}) == 2
    for device in range(2):
        assert_serves(daemon, device)
