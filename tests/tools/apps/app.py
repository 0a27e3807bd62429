"""A program in a process of its own, with or without cld-exec."""

from __future__ import annotations

import contextlib
import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from support import ROOT, Daemon

BIN = ROOT / "build" / "apps-venv" / "bin"
HERE = Path(__file__).parent


class AppError(Exception):
    """A program failed. The message holds what it printed."""


def write_files(folder: Path, names: list[str]) -> None:
    subprocess.run([BIN / "python", HERE / "inputs.py", folder, *names], check=True)


class App:
    """Runs under cld-exec if there is a daemon. A context manager."""

    def __init__(self, name: str, folder: Path, daemon: Daemon | None = None) -> None:
        launcher: list[str | Path] = [BIN / "cld-exec", "--"] if daemon else []
        self.name, self._daemon = name, daemon
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*launcher, BIN / "python", HERE / "serve.py", folder, name],
            env=daemon.env if daemon else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
        )
        assert isinstance(self._process.stdout, io.FileIO)
        self._answers = io.BufferedReader(self._process.stdout)
        self.pid = self._process.pid

    def send(self, method: str, *arguments: object) -> None:
        """Starts a method of serve.py's Server."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `receive` says why.
            self._process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")

    def receive(self) -> Any:
        if line := self._answers.readline():
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(0)
        printed = self._log.read() + (self._daemon.log if self._daemon else "")
        raise AppError(f"{self.name} exited with status {status}:\n{printed}")

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def __enter__(self) -> App:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._log, self._process:
            self._process.kill()
