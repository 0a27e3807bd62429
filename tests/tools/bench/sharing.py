"""What many clients get from one device. docs/results.md gives the method."""

import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support import Daemon, find_program, wait_until
from support.inference import parse_model, run_model
from support.processes import descendants
from tools.bench import networks
from tools.bench.timing import ROUNDS, Bench, Figures, await_tuner, check, median_seconds
from tools.bench.torch_crowd import crowd

F16 = ("--precision", "f16")
TOLERANCE = 1e-2  # Of the range of ONNX Runtime's result in f32.
LENGTHS = np.linspace(8, 256, 16).astype(int)
SMALL = "g (float[256] x) => (float[256] y) { y = Add(x, x) }"


@cache
def model_in(folder: Path, name: str) -> Path:
    onnx.save(
        parse_model(SMALL) if name == "small" else getattr(networks, name)(),
        folder / f"{name}.onnx",
    )
    return folder / f"{name}.onnx"


def load(bench: Bench, daemon: Daemon, name: str, *flags: str) -> None:
    daemon.cldctl("load", model_in(bench.folder, name), "--name", name, *F16, *flags)


def timed(daemon: Daemon, name: str, seconds: float, *flags: object) -> dict[str, float]:
    return dict(
        json.loads(
            daemon.cldctl("bench", "--name", name, "--seconds", seconds, "--json", *flags).stdout
        )
    )


def counters(daemon: Daemon) -> dict[str, int]:
    return dict(daemon.status()["workers"][0])


@contextlib.contextmanager
def busy(daemon: Daemon, *commands: list[str]) -> Iterator[None]:
    """Keeps a `cldctl bench` going for each list of arguments, labelled with its position."""

    def all_are_working() -> bool:
        working = {
            client["label"] for client in daemon.status()["clients"] if client["completed"] > 2
        }
        return working >= set(map(str, range(len(commands))))

    with contextlib.ExitStack() as stack:
        for label, arguments in enumerate(commands):
            command = [str(find_program("cldctl")), "bench", "--seconds=3600", f"--label={label}"]
            process = stack.enter_context(subprocess.Popen(command + arguments, env=daemon.env))
            stack.callback(process.terminate)
        wait_until(all_are_working, "the clients to start")
        yield


def settle(daemon: Daemon) -> None:
    """Waits until the kernels that new sizes of batch need under load are compiled and tuned."""
    before = None
    while before != (now := counters(daemon)["compilations"]):
        before = now
        time.sleep(1)
        await_tuner(daemon)


def progress(daemon: Daemon, seconds: float) -> dict[str, dict[str, float]]:
    """By label: the jobs, and the nanoseconds of the device, in a second."""

    def totals() -> tuple[float, dict[Any, float]]:
        status, sums = daemon.status(), dict[Any, float]()
        for client in status["clients"]:
            for key in ["completed", "device_ns"]:
                sums[client["label"], key] = sums.get((client["label"], key), 0) + client[key]
        return status["uptime_ms"] / 1e3, sums

    start, before = totals()
    time.sleep(seconds)
    end, after = totals()
    rates: dict[str, dict[str, float]] = {}
    for (label, key), total in after.items():
        rates.setdefault(label, {})[key] = (total - before.get((label, key), 0)) / (end - start)
    return rates


def is_compiler(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "cld-compiler\n"
    return False


def await_compilers() -> None:
    """Compiler processes keep their contexts for a while after the last build, and then exit."""
    wait_until(lambda: not any(map(is_compiler, descendants(os.getpid()))), "the compiler")


def gpu_mebibytes() -> float:
    await_compilers()
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(query, text=True).split()))


def check_beside_others(
    daemon: Daemon, model: Path, feeds: list[dict[str, Any]], *flags: str
) -> None:
    """Checks results while the daemon is under load, so that the checked jobs land in batches."""
    import onnxruntime

    judge = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    with ThreadPoolExecutor(len(feeds)) as clients:
        results = list(
            clients.map(lambda feed: run_model(daemon, model, feed, *F16, *flags)[0], feeds)
        )
    for feed, result in zip(feeds, results, strict=True):
        check(result, judge.run(None, feed)[0], TOLERANCE)


def crowd_figures(bench: Bench) -> Iterator[Figures]:
    """Uses a daemon of its own, so that its memory can be measured."""
    images = np.random.default_rng(0).standard_normal((2, 1, 3, 224, 224), np.float32)
    # The other daemon's worker would otherwise make its context in the middle of the count.
    run_model(bench.daemon, model_in(bench.folder, "small"), {"x": np.zeros(256, np.float32)})
    empty = gpu_mebibytes()
    with Daemon(cache_dir=bench.daemon.cache_dir) as daemon:
        crowds = [("resnet50", clients) for clients in [1, 8, 32, 128]]
        for name, clients in [*crowds, ("resnet50_of_one", 8), ("resnet50_of_one", 128)]:
            load(bench, daemon, name)
            with busy(daemon, [f"--name={name}", f"--clients={clients}"]):
                settle(daemon)
                if clients == 8:
                    check_beside_others(
                        daemon, model_in(bench.folder, name), [{"image": x} for x in images]
                    )
            await_compilers()
            run = timed(daemon, name, ROUNDS * bench.seconds, "--clients", clients)
            yield Figures(
                f"cld, {clients} clients" + ", exported at batch 1" * (name != "resnet50"),
                images_per_s=run["runs_per_s"],
                p50_ms=run["p50_ms"],
                p99_ms=run["p99_ms"],
                batch=run["batch_size"],
                device_mib=gpu_mebibytes() - empty,
            )
    for processes, streams in [(8, 1), (1, 8)]:
        with crowd(processes, streams) as rate:
            rates = [rate(bench.seconds) for _ in range(ROUNDS)]
            yield Figures(
                f"PyTorch, {processes} processes x {streams} streams",
                images_per_s=statistics.median(rates),
                device_mib=gpu_mebibytes() - empty,
            )


def padding_figures(bench: Bench) -> Iterator[Figures]:
    daemon, rates = bench.daemon, {}
    ids = np.random.default_rng(0).integers(0, 30522, (1, max(LENGTHS)))
    feeds = [{"ids": ids[:, :n], "mask": np.ones((1, n), np.int64)} for n in LENGTHS[::5]]
    for way, flags in {"off": ["--batching=off"], "padded": ["--pad=length"]}.items():
        load(bench, daemon, "minilm", *flags)
        with busy(daemon, *(["--name=minilm", f"--shape=ids=1,{n}"] for n in LENGTHS)):
            settle(daemon)
            check_beside_others(daemon, model_in(bench.folder, "minilm"), feeds, *flags)
            before = counters(daemon)
            rates[way] = sum(
                rate["completed"] for rate in progress(daemon, ROUNDS * bench.seconds).values()
            )
            after = counters(daemon)
    jobs, batches, batched = (
        after[key] - before[key] for key in ["jobs", "batches", "batched_jobs"]
    )
    yield Figures(
        "16 clients",
        unbatched_per_s=rates["off"],
        batched_per_s=rates["padded"],
        gain=rates["padded"] / rates["off"],
        jobs_per_run=jobs / (jobs - batched + batches),
    )


def priority_figures(bench: Bench) -> Iterator[Figures]:
    daemon, long = bench.daemon, "--shape=image=32,3,224,224"
    with Daemon(cache_dir=daemon.cache_dir, config="slice = 1h") as unsliced:
        for each in [daemon, unsliced]:
            load(bench, each, "resnet50", long)
            await_tuner(each)
        rounds = [
            [
                timed(each, "resnet50", bench.seconds, long, "--resident")["p50_ms"]
                for each in [daemon, unsliced]
            ]
            for _ in range(ROUNDS)
        ]
    sliced_ms, whole_ms = map(statistics.median, zip(*rounds, strict=True))
    yield Figures(
        "the long job alone", sliced_ms=sliced_ms, whole_ms=whole_ms, cost=sliced_ms / whole_ms - 1
    )

    load(bench, daemon, "small")
    urgent = partial(timed, daemon, "small", 2 * ROUNDS * bench.seconds, "--priority=high")
    alone = urgent()
    with busy(daemon, ["--name=resnet50", long, "--clients=2"]):
        beside = urgent()
    yield Figures(
        "a small job beside it",
        p99_alone_ms=alone["p99_ms"],
        p99_ms=beside["p99_ms"],
        p50_ms=beside["p50_ms"],
    )


def weight_figures(bench: Bench) -> Iterator[Figures]:
    daemon = bench.daemon
    load(bench, daemon, "minilm")
    short, long = "1,16", "32,256"
    for light, heavy in [(short, short), (short, long), (long, short), (long, long)]:
        commands = [
            ["--name=minilm", f"--shape=ids={shape}", f"--weight={weight}", "--resident"]
            for shape, weight in [(light, 1), (heavy, 3)]
        ]
        with busy(daemon, *commands):
            rates = progress(daemon, 2 * ROUNDS * bench.seconds)
        first, second = (rates[label]["device_ns"] / 1e9 for label in "01")
        yield Figures(
            f"[{light}] and [{heavy}]", share_of_1=first, share_of_3=second, ratio=second / first
        )


def newcomer_figures(bench: Bench) -> Iterator[Figures]:
    load(bench, bench.daemon, "resnet50")
    np.save(image := bench.folder / "image.npy", np.zeros((1, 3, 224, 224), np.float32))
    run = partial(bench.daemon.cldctl, "run", "--name=resnet50", "--input", image)
    yield Figures("cldctl run, start to exit", ms=1e3 * median_seconds(run, bench.seconds))


def processor_ticks(daemon: Daemon) -> int:
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split()
    stats = [
        Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        for pid in [daemon.pid, *children]
    ]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats)


def multitude_figures(bench: Bench) -> Iterator[Figures]:
    load(bench, bench.daemon, "small")
    run = timed(bench.daemon, "small", ROUNDS * bench.seconds, "--clients", 1000)
    await_tuner(bench.daemon)
    time.sleep(1)
    before = processor_ticks(bench.daemon)
    time.sleep(2)
    yield Figures(
        "1 KiB jobs",
        jobs_per_s=run["runs_per_s"],
        p99_ms=run["p99_ms"],
        idle_ticks_in_2_s=processor_ticks(bench.daemon) - before,
    )
