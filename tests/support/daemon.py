"""A private daemon, and clients run against it."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .build import find_program

T = TypeVar("T")

PATIENCE = 240.0
"""Seconds after which a wait counts as a hang. Nothing is expected to come near it."""

_HELLO = struct.pack("<II", 4, 0) + b"\x12\x02\x08\x01"  # Request{hello: {version: 1}}
_FAULT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:|Assertion .* failed")
_KNOWN_LEAKS = Path(__file__).with_name("leaks.txt")
_SANITIZERS = {
    "LSAN_OPTIONS": f'suppressions="{_KNOWN_LEAKS}":print_suppressions=0',
    "TSAN_OPTIONS": "report_thread_leaks=0",  # A worker that is stopped waits for no compiler.
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


class DaemonError(Exception):
    """The daemon or a client failed. The message holds what it printed."""


def wait_until(condition: Callable[[], T | None], what: str = "the condition") -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


class Daemon:
    """Starts `cld` on a socket of its own, and returns once it serves. A context manager.

    `config` is the text of a configuration file, and `env` adds to this process's environment.
    `launcher` is a command that runs the daemon in its own process, such as prlimit.
    With no `cache_dir` the cache starts empty and goes with the daemon.
    """

    def __init__(
        self,
        *,
        config: str | None = None,
        env: Mapping[str, str] | None = None,
        cache_dir: Path | None = None,
        socket_path: Path | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="cld-", dir="/tmp"))  # Short, for the socket.
        self._final_log: str | None = None
        self.socket = socket_path or self._folder / "cld.sock"
        self.cache_dir = cache_dir or self._folder / "cache"
        self.env = {**_SANITIZERS, **os.environ, **(env or {}), "CLD_SOCKET": str(self.socket)}
        """The environment of the daemon, and one in which clients find it."""

        program = self.env.get("CLD_TEST_DAEMON") or find_program("cld")
        command: list[str | Path] = [*launcher, program, "--cache-dir", self.cache_dir]
        if config is not None:
            (self._folder / "cld.ini").write_text(config)
            command += ["--config", self._folder / "cld.ini"]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        self.pid = self.process.pid
        try:
            wait_until(self._serves, "the daemon to start")
        except BaseException:
            self.kill()
            raise

    def _serves(self) -> bool:
        if self.process.poll() is not None:
            raise DaemonError(f"cld exited with status {self.process.returncode}:\n{self.log}")
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.settimeout(PATIENCE)
                probe.connect(str(self.socket))
                probe.sendall(_HELLO)
                return bool(probe.recv(1))
            except OSError:
                return False

    @property
    def log(self) -> str:
        """What the daemon and its workers have printed."""
        if self._final_log is not None:
            return self._final_log
        return (self._folder / "log").read_text(errors="replace")

    def run(
        self,
        program: str,
        *arguments: object,
        check: bool = True,
        env: Mapping[str, str] | None = None,
        timeout: float = PATIENCE,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a client program of the build. With `check`, it must succeed."""
        result = subprocess.run(
            [find_program(program), *map(str, arguments)],
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
        # A sanitizer's exit must not pass for the failure that a test expects.
        if (check and result.returncode != 0) or _FAULT.search(result.stderr):
            raise DaemonError(
                f"{program} exited with status {result.returncode}:\n{result.stdout}{result.stderr}"
                f"\nThe daemon's log:\n{self.log}"
            )
        return result

    def cldctl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs cldctl, with the options of `run`."""
        return self.run("cldctl", *arguments, **options)

    def status(self) -> dict[str, Any]:
        """The result of `cldctl status --json`."""
        return dict(json.loads(self.cldctl("status", "--json").stdout))

    def stop(self) -> None:
        """Raises DaemonError unless the exit is clean and no process has reported a fault."""
        if self._final_log is not None:
            return
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.kill()
        if status != 0 or _FAULT.search(self.log):
            raise DaemonError(f"cld did not run cleanly (status {status}):\n{self.log}")

    def kill(self) -> None:
        """Ends the daemon as a crash would."""
        self.process.kill()
        self.process.wait()
        self._final_log = self.log
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Daemon:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
