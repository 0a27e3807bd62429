"""A zoo of networks beside PyTorch on a GPU, in f16 and with default settings.

All networks are exported, compiled and checked side by side. Then they are timed one at a time. A
row that fails or is late is reported, and the others go on.
"""

import contextlib
import multiprocessing.forkserver
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from support.daemon import Daemon, DaemonError
from support.inference import RefusedError, range_error, run_model
from tools.bench.timing import Bench, Figures, Row, await_tuner, model_seconds

SHARE_OF_SECONDS = 0.1  # Of the benchmark's time for a side, since there are so many rows.
ANSWER_SECONDS = 30
CHECKS = 12  # At a time. Each holds a model in memory.
FAILURES = (AssertionError, DaemonError, RefusedError, EOFError, OSError)


@dataclass
class Contest:
    peer: str
    flags: list[str]
    # Random weights amplify rounding errors, some networks far more than others. So cld's error, as
    # a share of the result's range, may be up to `tolerance` or up to this multiple of the peer's.
    tolerance: float
    times_the_peers: float


CONTESTS = {
    "f16": Contest("torch.compile", ["--precision", "f16"], 1e-2, 2),
    "f32": Contest("TF32 CUDA graph", [], 1e-4, 0.1),
}


class Entrant:
    """A network at one batch size, with the process of its peers."""

    def __init__(self, bench: Bench, name: str, batch: int) -> None:
        from tools.bench.zoo.peers import serve

        self.bench, self.name = bench, f"{name} x {batch}"
        self.folder = bench.folder / self.name
        self.folder.mkdir()
        self.model = self.folder / "model.onnx"
        self.errors: dict[str, float] = {}  # By precision, as are the next two.
        self.peer_errors: dict[str, float] = {}
        self.failures: dict[str, str] = {}
        context = multiprocessing.get_context("forkserver")
        self.peers, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, name, batch, self.folder))

    def fail(self, cause: Exception, *precisions: str) -> None:
        reason = "PyTorch failed" if isinstance(cause, EOFError) else str(cause).partition("\n")[0]
        for precision in precisions:
            self.failures.setdefault(precision, reason)

    def receive(self, deadline: float) -> Any:
        if not self.peers.poll(max(deadline - time.monotonic(), 0)):
            raise TimeoutError("PyTorch is late")
        return self.peers.recv()

    def check(self) -> None:
        for precision in CONTESTS.keys() - self.failures.keys():
            flags = CONTESTS[precision].flags
            try:
                result = run_model(self.bench.daemon, self.model, self.feeds, *flags)[0]
                self.errors[precision] = range_error(result, np.load(self.folder / "expected.npy"))
            except FAILURES as cause:
                self.fail(cause, precision)

    def prepare(self, deadline: float, checks: Executor) -> None:
        try:
            self.process.start()
            self.receive(deadline)
            self.feeds = dict(np.load(self.folder / "feeds.npz"))
            checks.submit(self.check)  # This compiles cld's kernels, and gives its tuner work.
            for precision in CONTESTS:
                self.peer_errors[precision] = self.receive(deadline)
        except FAILURES as cause:
            self.fail(cause, *CONTESTS)
            self.stop()

    def stop(self) -> None:
        if self.process.is_alive():
            self.process.kill()

    def measure(self, precision: str) -> Row | None:
        """None if the row has failed."""
        if precision in self.failures:
            return None
        contest, seconds = CONTESTS[precision], SHARE_OF_SECONDS * self.bench.seconds
        error, peer_error = self.errors[precision], self.peer_errors[precision]
        if not error <= max(contest.tolerance, contest.times_the_peers * peer_error):
            self.failures[precision] = f"off by {error:.1e}, and PyTorch by {peer_error:.1e}"
            return None
        try:
            ours = model_seconds(
                self.bench.daemon, self.model, self.feeds, seconds, "--resident", *contest.flags
            )
            self.peers.send((precision, seconds))
            theirs = self.receive(time.monotonic() + seconds + ANSWER_SECONDS)
        except FAILURES as cause:
            self.fail(cause, precision)
            return None
        subject = f"{self.name} {precision}"
        return Row(
            contest.peer, 1e3 * ours, 1e3 * theirs, subject=subject, errors=(error, peer_error)
        )


def contest_rows(entrants: list[Entrant], precision: str) -> Iterator[Row | Figures]:
    speeds = {}
    for entrant in entrants:
        if row := entrant.measure(precision):
            speeds[entrant.name] = row.peer_ms / row.cld_ms
        yield row or Figures(f"{entrant.name} {precision} FAILED, {entrant.failures[precision]}")
    if speeds:
        mean = statistics.geometric_mean(speeds.values())
        worst = dict(sorted(speeds.items(), key=lambda item: item[1])[:3])
        yield Figures(f"{precision}, {len(speeds)} of {len(entrants)} rows", geometric_mean=mean)
        yield Figures(f"{precision}, the worst", **worst)


def all_rows(bench: Bench) -> Iterator[Row | Figures]:
    deadline = time.monotonic() + bench.patience
    # The peers' processes are forked with PyTorch imported, which must not have started CUDA. They
    # keep the processors busy without more processes of their own.
    os.environ.update(PYTORCH_NVML_BASED_CUDA_CHECK="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    multiprocessing.set_forkserver_preload(["tools.bench.zoo.peers", "onnxscript"])
    multiprocessing.forkserver.ensure_running()
    from tools.bench.zoo.networks import NETWORKS

    entrants = [
        Entrant(bench, name, batch)
        for name, network in NETWORKS.items()
        if any(part in name for part in bench.networks or [""])
        for batch in [1, network.large_batch]
    ]
    try:
        processors = max(len(os.sched_getaffinity(0)) - 1, 1)  # One is left to cld's compiler.
        with ThreadPoolExecutor(CHECKS) as checks, ThreadPoolExecutor(processors) as peers:
            list(peers.map(lambda entrant: entrant.prepare(deadline, checks), entrants))
        with contextlib.suppress(TimeoutError):
            await_tuner(bench.daemon)
        with ThreadPoolExecutor(CHECKS) as checks:  # Now with the kernels that will be timed.
            list(checks.map(Entrant.check, entrants))
        for precision in CONTESTS:
            yield from contest_rows(entrants, precision)
    finally:
        for entrant in entrants:
            entrant.stop()


def zoo_rows(bench: Bench) -> Iterator[Row | Figures]:
    """The zoo's own daemon has no interpreter, so that each check meets the compiled kernels."""
    with Daemon(config="interpreter = never", cache_dir=bench.daemon.cache_dir) as daemon:
        yield from all_rows(replace(bench, daemon=daemon))
