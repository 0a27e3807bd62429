"""How long a small job waits beside work that is hard to cut. docs/results.md gives the method."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support import Daemon
from support.inference import Array, parse_model
from tools.bench import networks
from tools.bench.timing import Bench, Figures
from tools.binding.staging import stage

PAUSE = 0.002  # Seconds between urgent jobs.
Start = Callable[[], Any]
"""A function that submits a job."""

Shapes = dict[str, tuple[int, ...]]


def hard_graphs(scale: int) -> dict[str, tuple[str, Shapes]]:
    """Bodies, and the shapes of their inputs, which grow with `scale`."""
    n = scale << 22
    return {
        "pairwise loss": (
            "t = Transpose(x)  d = Sub(t, x)  e = Exp(d)  l = Softplus(e)  y = ReduceMean(l)",
            {"x": (1, 200_000)},
        ),
        "deep product": ("t = Transpose(x)  y = MatMul(x, t)", {"x": (4, n)}),
        "large product": ("y = MatMul(x, x)", {"x": (8192, 8192)}),
        "products of denormals": (
            "t = Constant<value_float = 1e-39>()  d = Mul(x, t)  y = MatMul(d, x)",
            {"x": (2048, 2048)},
        ),
        "softmax of one row": ("y = Softmax(x)", {"x": (1, 4 * n)}),
        "running sum": ("y = CumSum(x, one)", {"x": (1, 4 * n)}),
        "sort": ("y, at = TopK(x, million)", {"x": (1, n)}),
        "transposition": ("y = Transpose(x)", {"x": (4096, n // 1024)}),
        "slow functions": (
            "a = Tan(x)  b = Pow(x, a)  c = Mod<fmod = 1>(b, x)  d = Sin(c)  y = Erf(d)",
            {"x": (4 * n,)},
        ),
        "scatter to one place": (
            """at = Cast<to = 7>(x)  y = ScatterElements<reduction = "add">(x, at, x)""",
            {"x": (n,)},
        ),
        "wide filters": ("y = Conv(x, w)", {"x": (1, 8, 768, 768), "w": (8, 8, 256, 256)}),
        "wide depthwise filters": (
            "y = Conv<group = 8>(x, w)",
            {"x": (1, 8, 512, 512), "w": (8, 1, 127, 127)},
        ),
        "wide pooling": ("y = MaxPool<kernel_shape = [400, 400]>(x)", {"x": (1, 1, 900, 900)}),
        "long attention": (
            "t = Transpose(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)",
            {"x": (16384, 64)},
        ),
        "box suppression": (
            "y = NonMaxSuppression(x, s, million, half)",
            {"x": (1, 30_000, 4), "s": (1, 1, 30_000)},
        ),
    }


def uniform(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def graph_job(bench: Bench, client: Any, body: str, shapes: Shapes) -> Start:
    ports = ", ".join(f"float[] {name}" for name in shapes)
    kind = "int64" if "NonMax" in body else "float"
    constants = "int64 one = {1}, int64[1] million = {1000000}, float[1] half = {0.5}"
    model = parse_model(f"g ({ports}) => ({kind}[] y) <{constants}> {{ {body} }}")
    onnx.save(model, path := bench.folder / "neighbour.onnx")
    inputs = {name: client.tensor(uniform(shape)) for name, shape in shapes.items()}
    return partial(client.load(path).submit, inputs, priority="low")


def routine_job(client: Any, name: str) -> Start:
    import cld.math

    a, b = (client.tensor(np.eye(4096, dtype=np.float32)) for _ in range(2))
    operands = (a, a, b) if name == "gemm" else (a, b)
    return partial(getattr(cld.math, name), client, *operands, priority="low")


def new_tensor_job(client: Any, scale: int) -> Start:
    import cld.math

    return lambda: cld.math.nrm2(client, client.zeros([scale << 27], np.float32), priority="low")


def large_data_job(client: Any, scale: int) -> Start:
    """A job whose data goes to the device and back, through the client's shared memory."""
    graph = client.graph()
    graph.output("y", graph.input("x").relu())
    program, x = graph.load(), uniform((scale << 24,))
    return partial(program.submit, {"x": x}, priority="low")


def new_model_job(bench: Bench, client: Any) -> Start:
    """Each job has a new size, so the daemon compiles, and on a GPU it tunes."""
    onnx.save(networks.resnet50(), path := bench.folder / "neighbour.onnx")
    program, sizes = client.load(path, precision="f16"), iter(range(1, 1000))
    return lambda: program.submit(
        {"image": np.zeros((1 + next(sizes) % 32, 3, 224, 224), np.float32)}, priority="low"
    )


def keep_busy(start: Start, seconds: float) -> int:
    """Submits jobs for so many seconds, and returns how many ended."""
    import cld

    ended, job = 0, start()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(PAUSE)
        if job.done():
            job.result()
            job, ended = start(), ended + 1
    job.cancel()
    with contextlib.suppress(cld.CancelledError):
        job.result()
    return ended


def be_urgent(socket: Path, pipe: Connection) -> None:
    """Answers each message with the seconds of its jobs since the last, until it is ended."""
    import cld

    graph = cld.Client(socket).graph()
    graph.output("y", graph.input("x").relu())
    run = partial(graph.load().run, {"x": uniform((256,))}, priority="high")
    run()
    while True:
        waits = []
        while not pipe.poll(PAUSE):
            before = time.monotonic()
            run()
            waits.append(time.monotonic() - before)
        pipe.recv()
        pipe.send(waits)


@contextlib.contextmanager
def urgent_client(daemon: Daemon) -> Iterator[Callable[[], list[float]]]:
    """Runs `be_urgent` in a process of its own, so that only the daemon can delay it."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=be_urgent, args=[daemon.socket, theirs]
    )
    process.start()

    def waits() -> list[float]:
        ours.send(None)
        return list(ours.recv())

    try:
        waits()
        yield waits
    finally:
        process.terminate()
        process.join()


def neighbour_figures(bench: Bench) -> Iterator[Figures]:
    """Uses a daemon with an empty cache, so that uploads, compiling and first runs count."""
    stage()
    import cld

    with Daemon() as daemon, urgent_client(daemon) as urgent_waits:
        other = cld.Client(daemon.socket)
        scale = 8 if other.devices[0].kind == "gpu" else 1
        neighbours: dict[str, Callable[[], Start]] = {
            name: partial(graph_job, bench, other, *case)
            for name, case in hard_graphs(scale).items()
        }
        neighbours |= {name: partial(routine_job, other, name) for name in ["gemm", "syrk", "trsm"]}
        neighbours["new tensors"] = partial(new_tensor_job, other, scale)
        neighbours["large data"] = partial(large_data_job, other, scale)
        neighbours["a new model"] = partial(new_model_job, bench, other)
        for name, prepare in neighbours.items():
            ended = keep_busy(prepare(), 8 * bench.seconds)
            waits = urgent_waits()
            yield Figures(
                name,
                longest_ms=1e3 * max(waits),
                p99_ms=1e3 * float(np.percentile(waits, 99)),
                its_jobs=ended,
            )
