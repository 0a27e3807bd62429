"""What Python clients cost. docs/results.md gives the method."""

import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from support import Daemon
from support.inference import parse_model
from support.processes import descendants, memory_of
from tools.bench.timing import (
    ROUNDS,
    Bench,
    Figures,
    check,
    median_seconds,
    model_seconds,
    tuned_result,
)
from tools.binding.staging import stage
from tools.binding.workers import feeds_of

MIB = 2**20
OVERHEAD_TURNS = 60  # A small difference of two times needs many short turns.
WARM_UP_SECONDS = 0.2  # As `cldctl bench` takes.


def overhead_figures(bench: Bench) -> list[Figures]:
    """A 1 KiB job from Python, beside the same from C."""
    stage()
    import cld

    model = bench.folder / "small.onnx"
    onnx.save(parse_model("g (float[256] x) => (float[256] y) { y = Add(x, x) }"), model)
    feeds = {"x": np.arange(256, dtype=np.float32)}
    tuned_result(bench.daemon, model, feeds)
    session = cld.InferenceSession(cld.Client(bench.daemon.socket).load(model))
    run = partial(session.run, None, feeds)
    check(run()[0], 2 * feeds["x"], 0)
    seconds = bench.seconds * ROUNDS / OVERHEAD_TURNS

    def warm_seconds() -> float:
        median_seconds(run, WARM_UP_SECONDS)
        return median_seconds(run, seconds)

    turns = [
        (model_seconds(bench.daemon, model, feeds, seconds), warm_seconds())
        for _ in range(OVERHEAD_TURNS)
    ]
    c, python = (1e6 * statistics.median(side) for side in zip(*turns, strict=True))
    added = 1e6 * statistics.median(ours - theirs for theirs, ours in turns)
    return [Figures("InferenceSession.run", c_us=c, python_us=python, added_us=added)]


def _round(bench: Bench, runtime: str, *flags: str) -> dict[str, float]:
    """One round against a new daemon, which has the kernels on disk but has not seen the model."""
    from tools.binding.crowd import crowd

    with contextlib.ExitStack() as stack:
        env, roots = {**bench.daemon.env, "PYTHONPATH": str(stage())}, []
        if runtime == "cld":
            daemon = stack.enter_context(Daemon(cache_dir=bench.daemon.cache_dir))
            env["CLD_SOCKET"], roots = str(daemon.socket), [daemon.pid]
        time.sleep(1)  # The daemon's worker starts meanwhile, as a service's would have.
        seconds = f"--seconds={3 * bench.seconds}"
        workers = stack.enter_context(crowd(sys.executable, runtime, env, seconds, *flags))
        pids = [pid for root in [*roots, workers.pid] for pid in [root, *descendants(root)]]
        return {
            "runs_per_s": workers.runs_per_second,
            "memory_mib": memory_of(pids) / MIB,
            "first_result_s": min(workers.first_results),
            "all_eight_s": max(workers.first_results),
        }


def worker_figures(bench: Bench) -> Iterator[Figures]:
    """Eight forked workers run MiniLM at 1 x 32."""
    from support.models import fetch_minilm
    from tools.binding.crowd import crowd

    model = fetch_minilm() / "onnx" / "model.onnx"
    # Every size of batch that the eight can make is compiled and tuned beforehand.
    for rows in range(1, 9):
        batch = {name: ids.repeat(rows, 0) for name, ids in feeds_of(0).items()}
        tuned_result(bench.daemon, model, batch)
    env = {**bench.daemon.env, "PYTHONPATH": str(stage())}
    with crowd(sys.executable, "cld", env, f"--seconds={3 * bench.seconds}"):
        pass

    sides = {
        "cld": ["cld"],
        "ONNX Runtime": ["onnxruntime", "--open-late"],
        "ONNX Runtime, opened before the fork": ["onnxruntime"],
    }
    rounds = [{name: _round(bench, *side) for name, side in sides.items()} for _ in range(ROUNDS)]
    medians = {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in sides
    }
    for name, values in medians.items():
        yield Figures(name, **values)
    ratios = {key: value / medians["ONNX Runtime"][key] for key, value in medians["cld"].items()}
    yield Figures("cld / ONNX Runtime", **ratios)
