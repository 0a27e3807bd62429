"""Language models through cld-llm's HTTP API, beside PyTorch."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tools.bench.llm.camera import Camera, on_cld, on_torch
from tools.bench.llm.models import LLAMA_1B, LLAMA_8B, f16, q4_k_m, write_random
from tools.bench.llm.requests import Endpoint, new_prompt
from tools.bench.timing import Bench, Figures, Row, Timer, await_tuner, median_seconds, take_turns
from tools.llm.serving import LlmServer

STEPS = 128
STREAMS, LONG_PROMPT = 8, 2048  # Beside the camera.


@contextlib.contextmanager
def served(bench: Bench, path: Path) -> Iterator[Endpoint]:
    with LlmServer(bench.daemon, path) as server:
        yield Endpoint(server.url, path.stem)


def step_timer(endpoint: Endpoint, streams: int, cached: int) -> Timer:
    """Over the steps that are timed, a sequence has `cached` tokens on average."""
    skipped = streams + 15  # Streams join one by one, and even short answers must fill the batch.
    prompts = [new_prompt(cached + 1 - skipped - STEPS // 2) for _ in range(streams)]

    def timer() -> float:
        endpoint.seconds(prompts, 1)  # The cache may have let the prompts go.
        return endpoint.step_seconds(prompts, skipped, STEPS)

    timer()
    return timer


def compare(bench: Bench, subject: str, ours: Timer, peer: str, theirs: Timer) -> Row:
    ours()
    await_tuner(bench.daemon)
    cld_ms, peer_ms = take_turns(ours, theirs)
    return Row(peer, cld_ms, peer_ms, subject=subject)


def timer_of(bench: Bench, step: Callable[[], None]) -> Timer:
    return partial(median_seconds, step, bench.seconds / 4)


def f16_rows(bench: Bench) -> Iterator[Row]:
    """Both sides get ready at the same time, since compiling takes each of them long."""
    cases = [(1, 256), (1, 4096), (32, 1024)]

    def prepare() -> list[Timer]:
        write_random(path := bench.folder / "1b.gguf", LLAMA_1B, f16)
        ours = servers.enter_context(served(bench, path))
        ours.prompt_seconds(2048)
        return [*(step_timer(ours, *case) for case in cases), partial(ours.prompt_seconds, 2048, 9)]

    with contextlib.ExitStack() as servers, ThreadPoolExecutor(1) as thread:
        timers = thread.submit(prepare)
        from tools.bench.llm.torch_llama import Llama

        peer = Llama(LLAMA_1B)
        steps = {f"{n} x {cached} cached": peer.record(n, 1, cached) for n, cached in cases}
        steps["a prompt of 2048"] = peer.record(1, 2048, 2048)
        for (name, step), ours in zip(steps.items(), timers.result(), strict=True):
            yield compare(bench, f"1B f16, {name}", ours, "torch.compile", timer_of(bench, step))


def torch_traffic() -> Callable[[float], float]:
    """As Endpoint.traffic, by the 8B model in f16: PyTorch has no 4-bit product of its own."""
    from tools.bench.llm.torch_llama import Llama

    model = Llama(LLAMA_8B)
    decode, read = model.record(STREAMS, 1, 64), model.record(1, LONG_PROMPT, LONG_PROMPT)

    def traffic(seconds: float) -> float:
        start, prompts, made = time.perf_counter(), 0, 0
        while (elapsed := time.perf_counter() - start) < seconds:
            if elapsed >= prompts / 2:
                read()
                prompts += 1
            decode()
            made += STREAMS
        return made / elapsed

    return traffic


def warm_up(bench: Bench, endpoint: Endpoint, traffic: Callable[[float], float]) -> None:
    """Until the cache has stopped growing, and every size of a step has its final plan."""
    for _ in range(3):
        for quarters in range(1, 5):
            endpoint.prompt_seconds(quarters * LONG_PROMPT // 4)
    for _ in range(10):
        before = bench.daemon.status()["workers"][0]["plans"]
        traffic(1)
        await_tuner(bench.daemon)
        if bench.daemon.status()["workers"][0]["plans"] == before:
            return
    sys.exit("cld-llm keeps making plans")


def q4_rows(bench: Bench) -> Iterator[Row | Figures]:
    with Camera(bench, on_cld) as camera, ThreadPoolExecutor(1) as thread:
        peer = thread.submit(importlib.import_module, "tools.bench.llm.torch_llama")
        size = write_random(path := bench.folder / "8b.gguf", LLAMA_8B, q4_k_m)
        with served(bench, path) as ours:
            traffic = partial(ours.traffic, streams=STREAMS, long_prompt=LONG_PROMPT)
            camera.ready.result()
            warm_up(bench, ours, traffic)
            yield camera.beside("cld beside a camera", traffic)
            steps, copying = step_timer(ours, 1, 256), peer.result().copy_step(size)
            yield compare(
                bench, "8B Q4_K_M, 1 x 256 cached", steps, "a copy", timer_of(bench, copying)
            )


def torch_camera_figures(bench: Bench) -> Iterator[Figures]:
    with Camera(bench, on_torch) as camera:
        traffic = torch_traffic()
        traffic(1)
        camera.ready.result()
        yield camera.beside("beside a camera", traffic)
