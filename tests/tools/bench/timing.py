"""How the benchmarks time and check both sides."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from support import Daemon, wait_until
from support.inference import Array, range_error, run_model

ROUNDS = 3
MANY_ROUNDS = 12  # For work on processors, whose speed in a shared machine varies by the second.
SETTLE_SECONDS = 0.3  # OpenBLAS and ONNX Runtime keep their threads spinning after a call.

Timer = Callable[[], float]
"""Measures one round, and gives its seconds for one run."""


@dataclass
class Bench:
    daemon: Daemon
    folder: Path  # For models.
    seconds: float  # For each side and round.
    networks: Sequence[str] = ()  # Parts of the names of the zoo's networks; none for all.
    patience: float = 3600  # Seconds for the zoo's peers to get ready.


@dataclass
class Row:
    peer: str
    cld_ms: float
    peer_ms: float
    flops: float = 0.0
    _: KW_ONLY
    subject: str = ""  # If the work has several.
    errors: tuple[float, float] | None = None  # cld's and the peer's, as shares of the range.


class Figures:
    """A result that is more than a pair of times."""

    def __init__(self, subject: str, **values: float) -> None:
        self.subject, self.values = subject, values


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < ROUNDS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(*timers: Timer, count: int = ROUNDS) -> list[float]:
    """The milliseconds of each timer, as the median of its rounds."""

    def settled(timer: Timer) -> float:
        time.sleep(SETTLE_SECONDS)
        return timer()

    rounds = [[settled(timer) for timer in timers] for _ in range(count)]
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]


def check(actual: Array, expected: Array, tolerance: float) -> None:
    if not (error := range_error(actual, expected)) <= tolerance:
        sys.exit(f"cld's result is off by {error:.1e} of its range")


def await_tuner(daemon: Daemon) -> None:
    """Waits until plans are final and the tuner is done, so that the best kernels are measured."""

    def is_settled() -> bool:
        worker = daemon.status()["workers"][0]
        return not worker["provisional"] and not worker["unmeasured"]

    wait_until(is_settled, "the final plans and the tuner")


def tuned_result(daemon: Daemon, model: Path, feeds: Mapping[str, Array], *flags: str) -> Array:
    """The first output, from the kernels that will be timed."""
    run_model(daemon, model, feeds, *flags)
    await_tuner(daemon)
    return run_model(daemon, model, feeds, *flags)[0]


def model_seconds(
    daemon: Daemon, model: Path, feeds: Mapping[str, Array], seconds: float, *flags: str
) -> float:
    """The time of one run of a model, as `cldctl bench` measures it through the socket."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*flags, "--seconds", str(seconds), "--json"]
        for i, (port, array) in enumerate(feeds.items()):
            np.save(f"{folder}/{i}.npy", array)
            arguments += ["--input", f"{port}={folder}/{i}.npy"]
        return float(json.loads(daemon.cldctl("bench", model, *arguments).stdout)["p50_ms"]) / 1e3
