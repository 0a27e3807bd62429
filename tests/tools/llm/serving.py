"""cld-llm as a process."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Mapping
from typing import Any

from support.daemon import PATIENCE, Daemon, DaemonError, wait_until
from tools.binding.staging import stage


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "cld.llm", *map(str, arguments)]


def environment(daemon: Daemon) -> dict[str, str]:
    paths = filter(None, [str(stage()), daemon.env.get("PYTHONPATH")])
    return {**daemon.env, "PYTHONPATH": ":".join(paths)}


class LlmServer:
    """Runs `cld-llm serve` on a free port of the loopback interface. A context manager."""

    def __init__(self, daemon: Daemon, *arguments: object) -> None:
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115  It lives as long as the server.
        self.process = subprocess.Popen(
            command("serve", "--port", 0, *arguments), env=environment(daemon), stderr=self._log
        )
        try:
            self.url = wait_until(self._find_url, "cld-llm to start")
        except BaseException:
            self.process.kill()
            raise

    @property
    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def _find_url(self) -> str | None:
        if self.process.poll() is not None:
            raise DaemonError(f"cld-llm exited with status {self.process.returncode}:\n{self.log}")
        found = re.search(r"at (http://\S+)\n", self.log)
        return found[1] if found else None

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        request = urllib.request.Request(self.url + path, json.dumps(body).encode())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE) as response:
            return json.load(response)

    def score(self, model: str, tokens: list[int], alternatives: int = 0) -> Any:
        """The log probabilities of a text's tokens, as a completion's `logprobs` has them."""
        body = {"model": model, "prompt": tokens, "max_tokens": 0, "logprobs": alternatives}
        return self.post("/completions", {**body, "echo": True})["choices"][0]["logprobs"]

    def __enter__(self) -> "LlmServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        if self.process.wait(PATIENCE) != 0 or "Traceback" in self.log:
            raise DaemonError(f"cld-llm did not run cleanly:\n{self.log}")
        self._log.close()
