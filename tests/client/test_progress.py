"""A long wait for the compiler is reported: to the client by the daemon, and then to the user."""

import contextlib
import os
import pty
import re
import subprocess

import numpy as np
import onnx
import pytest

from support import find_program, preloading, wait_until
from support.inference import parse_model
from support.serving import Y, add_one, result
from support.wire import Connection

ERASE_LINE = b"\r\033[K"


@pytest.fixture
def gate(tmp_path):
    """Holds every compilation while it exists. See tests/support/faulty/compiler.c."""
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


@pytest.fixture
def held(start_daemon, gate):
    env = {**preloading("watched_compiler"), "CLD_COMPILER": str(gate.parent)}
    return start_daemon(cache_dir=None, env=env)


def long_waits(daemon):
    return daemon.log.count("to plan and compile")


def test_progress_goes_to_the_clients_that_wait_and_ask_for_it(held, gate):
    with (
        Connection(held.socket) as silent,
        Connection(held.socket, progress=True) as waiting,
        Connection(held.socket, progress=True) as idle,
    ):
        assert waiting.welcome.capabilities == ["progress"]
        for client in silent, waiting:  # The second job waits for the first one's plan.
            client.load(1)
            client.send(submit={"handle": 2, **add_one()})
        first, second = waiting.receive("progress"), waiting.receive("progress")
        assert 2000 <= first.waited_ms < second.waited_ms
        assert (first.first, second.first, second.built, second.kernels) == (True, False, 0, 1)

        gate.unlink()
        assert result(silent.receive("completion")) == Y
        replies = [waiting.receive_any()]
        while replies[-1].progress.waited_ms:
            replies.append(waiting.receive_any())
        last = {reply.WhichOneof("body"): reply for reply in (replies[-1], waiting.receive_any())}
        assert result(last["completion"].completion) == Y
        assert last["progress"].progress.waited_ms == 0
        idle.report()  # No Progress comes before the report.
    assert long_waits(held) == 2


def test_each_kind_of_standard_error(held, gate, tmp_path):
    model, x = tmp_path / "model.onnx", tmp_path / "x.npy"
    onnx.save(parse_model("g (float[4] x) => (float[4] y) { y = Neg(x) }"), model)
    np.save(x, np.ones(4, np.float32))
    command = [find_program("cldctl"), "run", model, "--input", f"x={x}"]
    env = {name: value for name, value in held.env.items() if name != "CLD_PROGRESS"}
    with contextlib.ExitStack() as stack:

        def start(launcher=(), stderr=subprocess.PIPE, stdin=None, **variables):
            process = subprocess.Popen(
                [*launcher, *command],
                env=env | variables,
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        screen, terminal = pty.openpty()
        stack.callback(os.close, screen)
        logged, quiet, unread = start(), start(CLD_PROGRESS="0"), start()
        unread.stderr.close()
        closed = start(["sh", "-c", 'exec "$@" 2>&-', "sh"])
        wait_until(lambda: long_waits(held) == 4, "four long waits")
        watched = start(["setsid", "--ctty", "--wait"], terminal, terminal)
        os.close(terminal)
        shown = b""
        while shown.count(b" s)") < 2:
            shown += os.read(screen, 4096)

        gate.unlink()
        assert [client.wait() for client in (logged, quiet, unread, closed, watched)] == [0] * 5
        assert re.fullmatch(rb"cld: waiting for the daemon .*\n", logged.stderr.read())
        assert quiet.stderr.read() == b""
        with contextlib.suppress(OSError):  # A terminal's end reads as an error.
            while part := os.read(screen, 4096):
                shown += part
    nothing, first, *_, last = shown.split(ERASE_LINE)
    assert re.fullmatch(rb"cld: compiling kernels, 0 of 1 done \(\d+ s\)", first)
    assert (nothing, last) == (b"", b"")
