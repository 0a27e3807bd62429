"""Measures how soon Piper's and RapidOCR's models give a first result, with empty caches.

Each daemon serves the same client. A first result includes loading the models, and "final" is when
all kernels are compiled. Processor time is that of the daemon and of all its processes.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from support import Daemon, find_program
from support.models import fetch, models_of_package
from support.processes import descendants
from tools.bench.timing import await_tuner
from tools.binding.staging import stage

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RAPIDOCR = "rapidocr==3.10.0"
WARM_RUNS = 15

Steps = list[tuple[Path, dict[str, Any]]]
"""The models that one request goes through, each with its inputs."""


def piper_sentence() -> Steps:
    phonemes = np.zeros((1, 81), np.int64)  # Every other one is padding, as Piper has it.
    phonemes[0, ::2] = np.random.default_rng(0).integers(14, 60, 41)
    feeds = {
        "input": phonemes,
        "input_lengths": np.array([phonemes.size]),
        "scales": np.array([0, 1, 0], np.float32),  # No noise, and the usual pace.
    }
    return [(fetch(*PIPER), feeds)]


def rapidocr_page() -> Steps:
    """Finds the lines of a page, and then turns and reads five of them."""
    folder = models_of_package(RAPIDOCR)
    random = np.random.default_rng(0)
    shapes = {"det": (1, 3, 736, 800), "cls": (5, 3, 48, 192), "rec": (5, 3, 48, 803)}
    return [
        (next(folder.rglob(f"*_{step}_*.onnx")), {"x": random.random(shape, np.float32)})
        for step, shape in shapes.items()
    ]


REQUESTS: dict[str, Callable[[], Steps]] = {"piper": piper_sentence, "rapidocr": rapidocr_page}


def processor_seconds(daemon: Daemon) -> float:
    ticks = 0
    for pid in daemon.pid, *descendants(daemon.pid):
        with suppress(OSError):  # A process that has ended counts in its parent's times.
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


@dataclass
class Times:
    wall: float = 0
    processor: float = 0


@contextmanager
def timed(daemon: Daemon) -> Iterator[Times]:
    times = Times()
    used, start = processor_seconds(daemon), time.perf_counter()
    yield times
    times.wall = time.perf_counter() - start
    times.processor = processor_seconds(daemon) - used


class Side:
    """A new daemon, from its first result to its final plans."""

    def __init__(self, daemon: Daemon, steps: Steps) -> None:
        import cld

        self.daemon, self.feeds = daemon, [feeds for _, feeds in steps]
        start = time.perf_counter()
        with timed(daemon) as first:
            client = cld.Client(daemon.socket)
            self.sessions = [cld.InferenceSession(client.load(model)) for model, _ in steps]
            self.result = self.serve()
        kernels = daemon.status()["workers"][0]["compilations"]
        await_tuner(daemon)
        self.figures = [kernels, *astuple(first), time.perf_counter() - start]

    def serve(self) -> list[Any]:
        pairs = zip(self.sessions, self.feeds, strict=True)
        return [session.run(None, feeds)[0] for session, feeds in pairs]

    def warm_times(self) -> Times:
        with timed(self.daemon) as times:
            self.serve()
        return times


def measure(programs: Iterable[Path], steps: Steps) -> list[list[float]]:
    """A row of figures for each daemon. Their warm runs take turns."""
    with ExitStack() as daemons:
        sides = [
            Side(daemons.enter_context(Daemon(env={"CLD_TEST_DAEMON": str(program)})), steps)
            for program in programs
        ]
        for side in sides:
            for first, final in zip(sides[0].result, side.serve(), strict=True):
                np.testing.assert_allclose(first, final, atol=1e-3)
        turns = [[astuple(side.warm_times()) for side in sides] for _ in range(WARM_RUNS)]
    return [[*side.figures, *warm] for side, warm in zip(sides, np.mean(turns, 0), strict=True)]


def print_row(title: str, cells: list[str]) -> None:
    print(f"{title:22}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev first-results", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(REQUESTS)}")
    parser.add_argument("--beside", type=Path, metavar="CLD", help="another build's daemon")
    parser.add_argument("--rounds", type=int, default=1, help="the figures are their medians")
    options = parser.parse_args()
    if unknown := set(options.only) - REQUESTS.keys():
        parser.error(f"there is no row {unknown.pop()}")
    stage()
    programs = {"this build": find_program("cld")}
    if options.beside:
        programs["other build"] = options.beside.resolve()

    print_row("", ["kernels", "first s", "processor s", "final s", "warm s", "processor s"])
    for name in options.only or REQUESTS:
        steps = REQUESTS[name]()
        rows = np.median([measure(programs.values(), steps) for _ in range(options.rounds)], 0)
        for title, row in zip(programs, rows, strict=True):
            print_row(f"{name}, {title}", [f"{figure:.3g}" for figure in row])
        if options.beside:
            print_row(f"{name}, ratio", [f"{b / a:.2f}" for a, b in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
