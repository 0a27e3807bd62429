"""Whole models beside ONNX Runtime. On both sides, inputs and results are in host memory."""

from functools import partial
from pathlib import Path

import numpy as np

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
