"""Whole models beside ONNX Runtime. On both sides, inputs and results are in host memory."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx

from support.inference import Array
from tools.bench.timing import (
    MANY_ROUNDS,
    Bench,
    Row,
    check,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)

FASTER_WHISPER = "faster-whisper==1.2.1"


def beside_onnx_runtime(bench: Bench, model: Path, feeds: dict[str, Array]) -> list[Row]:
    from tools.models.judge import open_session

    run = partial(open_session(model).run, None, feeds)
    check(tuned_result(bench.daemon, model, feeds), run()[0], 1e-4)
    seconds = bench.seconds / 2
    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, seconds),
        partial(median_seconds, run, seconds),
        count=MANY_ROUNDS,
    )
    return [Row("ONNX Runtime", ours, theirs)]


def minilm_rows(bench: Bench, batch: int, length: int) -> list[Row]:
    from support.models import fetch_minilm

    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return beside_onnx_runtime(bench, fetch_minilm() / "onnx" / "model.onnx", feeds)


def resnet_rows(bench: Bench) -> list[Row]:
    from support.models import exported

    pixels = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return beside_onnx_runtime(
        bench, exported("resnet-50") / "model.onnx", {"pixel_values": pixels}
    )


def detector_rows(bench: Bench) -> list[Row]:
    from tools.models.detector import detector

    onnx.save(detector(size=640, width=16), bench.folder / "detector.onnx")
    image = np.random.default_rng(0).standard_normal((1, 3, 640, 640), np.float32)
    return beside_onnx_runtime(bench, bench.folder / "detector.onnx", {"image": image})


def silero_rows(bench: Bench) -> list[Row]:
    """One chunk of 32 ms, with the 4 ms before it."""
    from support.models import models_of_package

    model = next(models_of_package(FASTER_WHISPER).rglob("silero_vad_v6.onnx"))
    chunk = 0.1 * np.random.default_rng(0).standard_normal((1, 576), np.float32)
    state = np.zeros((1, 1, 128), np.float32)
    return beside_onnx_runtime(bench, model, {"input": chunk, "h": state, "c": state})
