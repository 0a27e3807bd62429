"""Starts workers.py, and checks each worker's result against ONNX Runtime's."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.inference import range_error
from support.models import fetch_minilm
from tools.binding import workers
from tools.models.judge import open_session

TOLERANCE = 1e-4  # Of the result's range.


@dataclass
class Crowd:
    pid: int  # The parent's.
    first_results: list[float]  # Seconds from the parent's start, for each worker.
    runs_per_second: float
    error: float


@contextlib.contextmanager
def crowd(python: str | Path, runtime: str, env: Mapping[str, str], *flags: str) -> Iterator[Crowd]:
    """Yields once the workers have finished, while they are still alive."""
    model = fetch_minilm() / "onnx" / "model.onnx"
    judge = open_session(model)
    expected = [judge.run(None, workers.feeds_of(index))[0] for index in range(workers.COUNT)]
    del judge  # Its threads would spin beside the workers.
    with tempfile.TemporaryDirectory() as folder:
        command = [str(python), workers.__file__, runtime, str(model), folder, *flags]
        start = time.monotonic()
        with subprocess.Popen(
            command, env=env, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as parent:
            if not (line := parent.stdout and parent.stdout.readline()):
                raise AssertionError(f"the workers of {runtime} failed")
            reports = json.loads(line)
            errors = [range_error(np.load(f"{folder}/{i}.npy"), y) for i, y in enumerate(expected)]
            if not (error := float(np.max(errors))) <= TOLERANCE:
                raise AssertionError(f"a worker's result is off by {error:.1e} of its range")
            span = max(r["end"] for r in reports) - min(r["start"] for r in reports)
            first_results = [report["first"] - start for report in reports]
            yield Crowd(parent.pid, first_results, sum(r["runs"] for r in reports) / span, error)
