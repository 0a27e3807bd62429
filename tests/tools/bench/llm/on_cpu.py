"""SmolLM2 through cld-llm's HTTP API, beside llama.cpp's server on the same cores."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aiohttp

from support import wait_until
from tools.bench.llm.requests import Endpoint, new_prompt
from tools.bench.llm.rows import compare, served
from tools.bench.timing import Bench, Row, Timer

CACHED, STEPS, PROMPT = 97, 64, 256


@contextlib.contextmanager
def llama_server(path: Path) -> Iterator[Endpoint]:
    from tools.llm import llama_cpp

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["-m", path, "--port", port, "-t", len(os.sched_getaffinity(0)), "-c", 2048, "-np", 1]
    command = llama_cpp.invocation("llama-server", *options)
    endpoint = Endpoint(f"http://127.0.0.1:{port}/v1", path.stem)

    def answers() -> bool:
        if process.poll() is not None:
            raise ChildProcessError("llama-server has ended")
        with contextlib.suppress(aiohttp.ClientError, RuntimeError):
            return bool(endpoint.prompt_seconds(2))
        return False

    with subprocess.Popen(
        **command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(answers, "llama-server to start")
            yield endpoint
        finally:
            process.terminate()


def token_timer(endpoint: Endpoint) -> Timer:
    """The difference of a long and a short answer leaves out the prompt and the start."""
    seconds = partial(endpoint.seconds, [new_prompt(CACHED)])
    seconds(2)
    return lambda: (seconds(4 + STEPS) - seconds(4)) / STEPS


def smollm_rows(bench: Bench) -> Iterator[Row]:
    from tools.llm import llama_cpp

    for name in ["Q8_0", "Q4_K_M"]:
        path = llama_cpp.smollm(name)
        with served(bench, path) as ours, llama_server(path) as theirs:
            steps = [token_timer(side) for side in [ours, theirs]]
            yield compare(bench, f"SmolLM2 {name}, one token", steps[0], "llama.cpp", steps[1])
            reads = [partial(side.prompt_seconds, PROMPT) for side in [ours, theirs]]
            yield compare(
                bench, f"SmolLM2 {name}, prompt {PROMPT}", reads[0], "llama.cpp", reads[1]
            )
