"""A camera's client, which runs ResNet-50 on 30 frames a second in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from tools.bench import networks
from tools.bench.timing import Bench, Figures, await_tuner
from tools.binding.staging import stage

FRAME = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)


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


def p99_ms(start: Callable[[Path], Callable[[], object]], socket: Path, seconds: float) -> float:
    run, waits = start(socket), []
    run()
    for _ in range(round(30 * seconds)):
        before = time.perf_counter()
        run()
        waits.append(time.perf_counter() - before)
        time.sleep(max(1 / 30 - waits[-1], 0))
    return 1e3 * float(np.percentile(waits, 99))


def beside_a_camera(
    bench: Bench,
    subject: str,
    start: Callable[[Path], Callable[[], object]],
    traffic: Callable[[float], float],
) -> Figures:
    """`start` is on_cld or on_torch, and `traffic` gives the same side's tokens per second."""
    camera, seconds = partial(p99_ms, start, bench.daemon.socket), 5 * bench.seconds
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        warming = process.submit(camera, 0.1)
        traffic(seconds)
        warming.result()
        await_tuner(bench.daemon)
        p99_alone, rate_alone = process.submit(camera, seconds).result(), traffic(seconds)
        beside = process.submit(camera, seconds)
        rate_beside = traffic(seconds)
        return Figures(
            subject,
            p99_alone_ms=p99_alone,
            p99_beside_ms=beside.result(),
            tokens_per_second_alone=rate_alone,
            tokens_per_second_beside=rate_beside,
        )
