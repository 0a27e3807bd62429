"""What `--precision f16` gains with the kernels in plain OpenCL C, which serve any GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from support import Daemon, wait_until
from support.inference import Array
from tools.bench import networks
from tools.bench.timing import Bench, Figures, check, model_seconds, take_turns, tuned_result

PRECISIONS = [("--precision", "f32"), ("--precision", "f16")]
BATCHES = [32, 1]
TOLERANCE = 1e-2  # Of the range of the result in f32.


@dataclass
class Subject:
    model: Callable[[], onnx.ModelProto]
    feeds: Callable[[int], dict[str, Array]]


def images(batch: int) -> dict[str, Array]:
    return {"image": np.random.default_rng(0).random((batch, 3, 224, 224), np.float32)}


def tokens(batch: int) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(30000, size=(batch, 128))
    return {"ids": ids, "mask": np.ones_like(ids)}


RESNET, BERT = Subject(networks.resnet50, images), Subject(networks.bert_base, tokens)


def portable_daemon(bench: Bench) -> Daemon:
    """Both precisions get their default tiles, and no time goes to tuning or interpreting."""
    config = "kernels = portable\nmatmul = native\ninterpreter = never"
    return Daemon(config=config, cache_dir=bench.daemon.cache_dir)


def weights_mib(
    bench: Bench, model: Path, feeds: dict[str, Array], flags: tuple[str, str]
) -> float:
    """All that a new daemon holds on the device for a model that has run no job."""
    shapes = [f"--shape={port}={','.join(map(str, x.shape))}" for port, x in feeds.items()]
    with portable_daemon(bench) as daemon:
        daemon.cldctl("load", model, "--name=model", *shapes, *flags)
        wait_until(lambda: daemon.status()["workers"][0]["jobs"], "the worker's report")
        return float(daemon.status()["workers"][0]["memory"]) / 2**20


def precision_figures(bench: Bench, subject: Subject) -> Iterator[Figures]:
    model = bench.folder / "portable.onnx"
    onnx.save(subject.model(), model)
    with portable_daemon(bench) as daemon:
        for batch in BATCHES:
            feeds = subject.feeds(batch)
            exact, halved = (tuned_result(daemon, model, feeds, *flags) for flags in PRECISIONS)
            check(halved, exact, TOLERANCE)
            timer = partial(model_seconds, daemon, model, feeds, bench.seconds, "--resident")
            wide, narrow = take_turns(*(partial(timer, *flags) for flags in PRECISIONS))
            yield Figures(f"batch {batch}", f32_ms=wide, f16_ms=narrow, speed=wide / narrow)
    wide, narrow = (weights_mib(bench, model, subject.feeds(1), flags) for flags in PRECISIONS)
    yield Figures("weights", f32_mib=wide, f16_mib=narrow, share=narrow / wide)
