"""A camera's client, which runs ResNet-50 on 30 frames a second in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from tools.bench import networks
from tools.bench.timing import Bench, Figures
from tools.binding.staging import stage

FRAME = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
RATE = 30

Start = Callable[[Path], Callable[[], object]]
"""Takes the daemon's socket, and gives what classifies one frame."""


@cache
def on_cld(socket: Path) -> Callable[[], object]:
    stage()
    import cld

    program = cld.Client(socket).load(networks.resnet50(1).SerializeToString(), precision="f16")
    return partial(program.run, {"image": FRAME}, priority="high")


@cache
def on_torch(_: Path) -> Callable[[], object]:
    import torch
    import torchvision

    torch.set_grad_enabled(False)
    model = torchvision.models.resnet50().eval().cuda().half().to(memory_format=torch.channels_last)
    image = torch.from_numpy(FRAME).cuda().half().to(memory_format=torch.channels_last)
    model(image)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scores = model(image)

    def run(_keeps_alive: object = model) -> object:
        image.copy_(torch.from_numpy(FRAME))
        graph.replay()
        return scores.cpu()

    return run


def frame_ms(start: Start, socket: Path, frames: int) -> list[float]:
    run, waits = start(socket), []
    run()
    for _ in range(frames):
        before = time.perf_counter()
        run()
        waits.append(time.perf_counter() - before)
        time.sleep(max(1 / RATE - waits[-1], 0))
    return [1e3 * wait for wait in waits]


class Camera:
    """A context manager. The camera gets ready while its neighbour does."""

    def __init__(self, bench: Bench, start: Start) -> None:
        """`start` is on_cld or on_torch."""
        self._seconds = 10 * bench.seconds  # By default, three frames lie above the p99.
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._frame_ms = partial(frame_ms, start, bench.daemon.socket)
        self.ready = self._film(3)

    def _film(self, frames: int) -> Future[list[float]]:
        return self._process.submit(self._frame_ms, frames)

    def beside(self, subject: str, traffic: Callable[[float], float]) -> Figures:
        """`traffic` runs the warm neighbour for some seconds, and gives its tokens per second."""
        frames = round(RATE * self._seconds)
        alone, rate_alone = self._film(frames).result(), traffic(self._seconds / 2)
        filming = self._film(frames)
        rate_beside = traffic(self._seconds)
        beside = filming.result()
        return Figures(
            subject,
            p50_alone_ms=float(np.median(alone)),
            p50_beside_ms=float(np.median(beside)),
            p99_alone_ms=float(np.percentile(alone, 99)),
            p99_beside_ms=float(np.percentile(beside, 99)),
            tokens_per_second_alone=rate_alone,
            tokens_per_second_beside=rate_beside,
        )

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.shutdown()
