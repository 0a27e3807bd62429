"""What a new size costs a published model after its first result, with an empty cache."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from support import Daemon, wait_until
from support.inference import Array
from support.models import fetch, fetch_minilm
from tools.bench.first_results import PIPER, rapidocr_page
from tools.bench.timing import Bench, Figures
from tools.binding.staging import stage

SIZES = 12

Feeds = dict[str, Array]
Subject = tuple[Path, Callable[[int], Feeds]]
"""A model, and its inputs for each of the sizes 0, 1, 2..."""


def minilm() -> Subject:
    def feeds(n: int) -> Feeds:
        ones = np.ones((1 + n % 3, 12 + 5 * n), np.int64)
        return {"input_ids": ones * 2000, "attention_mask": ones, "token_type_ids": ones * 0}

    return fetch_minilm() / "onnx" / "model.onnx", feeds


def detector() -> Subject:
    def feeds(n: int) -> Feeds:
        return {"x": np.zeros((1, 3, 32 * (8 - 3 * n % 8), 32 * (4 + n // 2)), np.float32)}

    return rapidocr_page()[0][0], feeds


def recogniser() -> Subject:
    def feeds(n: int) -> Feeds:
        return {"x": np.zeros((3 - n % 3, 3, 48, 320 + 13 * n), np.float32)}

    return rapidocr_page()[2][0], feeds


def piper() -> Subject:
    def feeds(n: int) -> Feeds:
        phonemes = np.random.default_rng(n).integers(14, 60, (1, 5 + 2 * ((n + 20) * 7 % 50)))
        scales = np.array([0.667, 1, 0.8], np.float32)
        return {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": scales}

    return fetch(*PIPER), feeds


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def size_figures(_: Bench, subject: Callable[[], Subject]) -> list[Figures]:
    """Each size runs twice. The early sizes come while the kernels that they lack are compiled."""
    stage()
    import cld

    model, feeds_of = subject()
    with Daemon() as daemon:
        program = cld.Client(daemon.socket).load(model)

        def run_twice(sizes: range) -> Array:
            runs = [partial(program.run, feeds_of(n)) for n in sizes]
            return np.array([(milliseconds(run), milliseconds(run)) for run in runs]).T

        def is_quiet() -> bool:
            before = daemon.status()["workers"][0]["compilations"]
            time.sleep(3)
            return bool(before == daemon.status()["workers"][0]["compilations"])

        def shapes_of(n: int) -> dict[str, tuple[int, ...]]:
            return {name: x.shape for name, x in feeds_of(n).items()}

        program.run(feeds_of(0))
        early, _again = run_twice(range(1, SIZES))
        wait_until(is_quiet, "the kernels")
        first, second = run_twice(range(SIZES, 2 * SIZES))
        unmet = range(2 * SIZES, 3 * SIZES)
        planning = [milliseconds(partial(program.prepare, shapes_of(n))) for n in unmet]
    figures = {
        "slowest_early": early.max(),
        "new": np.median(first),
        "again": np.median(second),
        "first_plan": np.median(planning),
    }
    return [Figures("ms", **figures)]
