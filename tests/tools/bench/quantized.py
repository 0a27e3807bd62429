"""Models in 8 bits: beside ONNX Runtime on a CPU, and beside their own f16 on a GPU.

Errors are measured from the float model's result in ONNX Runtime, so they are mostly those of the
quantisation. Rounding to codes magnifies any difference between two runtimes to the same size.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx

from support.inference import Array, range_error
from tools.bench import networks
from tools.bench.timing import (
    MANY_ROUNDS,
    Bench,
    Row,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)

Feeds = dict[str, Array]
F16 = ("--precision", "f16")


@dataclass
class Pair:
    floats: Path
    quantized: Path
    feeds: Callable[..., Feeds]


def tokens(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {"ids": ids, "mask": ids * 0 + 1}


def images(batch: int) -> Feeds:
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def published_minilm(folder: Path) -> Pair:
    from support.models import MINILM, fetch

    def feeds(batch: int, length: int) -> Feeds:
        ids, mask = tokens(batch, length).values()
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}

    return Pair(fetch(MINILM, "onnx/model.onnx"), fetch(MINILM, "onnx/model_quantized.onnx"), feeds)


def saved(folder: Path, make: Callable[[], onnx.ModelProto], feeds: Callable[..., Feeds]) -> Pair:
    logging.getLogger().setLevel(logging.ERROR)  # The quantiser gives advice.
    pair = Pair(folder / f"{make.__name__}.onnx", folder / f"{make.__name__}-int8.onnx", feeds)
    onnx.save(make(), pair.floats)
    return pair


@cache
def dynamic_minilm(folder: Path) -> Pair:
    """With random weights, quantised as the published file was."""
    from onnxruntime.quantization import quantize_dynamic

    pair = saved(folder, networks.minilm, tokens)
    quantize_dynamic(pair.floats, pair.quantized, per_channel=True, reduce_range=True)
    return pair


@cache
def qdq_resnet50(folder: Path) -> Pair:
    """With random weights, and with the quantiser's default of i8 for activations too."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        get_next = partial(next, iter([images(1)]), None)

    pair = saved(folder, networks.resnet50, images)
    quantize_static(pair.floats, pair.quantized, Reader(), per_channel=True, reduce_range=True)
    return pair


def checked_errors(
    bench: Bench, pair: Pair, feeds: Feeds, *flags: str
) -> tuple[Array, float, float]:
    """The float model's result, and the errors of the 8-bit one in cld and in ONNX Runtime."""
    from tools.models.judge import open_session

    exact, theirs = (open_session(x).run(None, feeds)[0] for x in [pair.floats, pair.quantized])
    error = range_error(tuned_result(bench.daemon, pair.quantized, feeds, *flags), exact)
    their_error = range_error(theirs, exact)
    if not error <= 2 * their_error:
        sys.exit(f"cld's result is off by {error:.1e}, and ONNX Runtime's by {their_error:.1e}")
    return exact, error, their_error


def beside_onnx_runtime(bench: Bench, make: Callable[[Path], Pair], *sizes: int) -> list[Row]:
    from tools.models.judge import open_session

    pair = make(bench.folder)
    feeds, seconds = pair.feeds(*sizes), bench.seconds / 2
    _, error, their_error = checked_errors(bench, pair, feeds)
    run = partial(open_session(pair.quantized).run, None, feeds)
    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, pair.quantized, feeds, seconds),
        partial(median_seconds, run, seconds),
        count=MANY_ROUNDS,
    )
    return [Row("ONNX Runtime", ours, theirs, errors=(error, their_error))]


def beside_f16(bench: Bench, make: Callable[[Path], Pair], *sizes: int) -> list[Row]:
    """Both models may use f16, in which the quantised one does its attention."""
    pair = make(bench.folder)
    feeds = pair.feeds(*sizes)
    exact, error, _ = checked_errors(bench, pair, feeds, *F16)
    f16_error = range_error(tuned_result(bench.daemon, pair.floats, feeds, *F16), exact)
    ours, f16 = take_turns(
        *(
            partial(model_seconds, bench.daemon, model, feeds, bench.seconds, "--resident", *F16)
            for model in [pair.quantized, pair.floats]
        )
    )
    return [Row("cld in f16", ours, f16, errors=(error, f16_error))]


Work = dict[str, Callable[[Bench], list[Row]]]

CPU_WORK: Work = {
    "MiniLM int8 1 x 32": lambda bench: beside_onnx_runtime(bench, published_minilm, 1, 32),
    "MiniLM int8 8 x 128": lambda bench: beside_onnx_runtime(bench, published_minilm, 8, 128),
    "ResNet-50 int8 batch 1": lambda bench: beside_onnx_runtime(bench, qdq_resnet50, 1),
}

GPU_WORK: Work = {
    "MiniLM int8 1 x 32": lambda bench: beside_f16(bench, dynamic_minilm, 1, 32),
    "MiniLM int8 8 x 128": lambda bench: beside_f16(bench, dynamic_minilm, 8, 128),
    "MiniLM int8 64 x 128": lambda bench: beside_f16(bench, dynamic_minilm, 64, 128),
    "ResNet-50 int8 batch 1": lambda bench: beside_f16(bench, qdq_resnet50, 1),
    "ResNet-50 int8 batch 32": lambda bench: beside_f16(bench, qdq_resnet50, 32),
}
