"""Runs well-known models with cld and with ONNX Runtime, and compares their outputs."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from support import ROOT, Daemon, DaemonError, build_folder
from support.inference import Array, RefusedError
from support.models import exported
from tools.bench.timing import median_seconds, model_seconds, take_turns
from tools.models.converted import CNN_IMAGES, CONVERSIONS, UNQUANTISED
from tools.models.detector import detector
from tools.models.judge import (
    TOLERANCE,
    Decoder,
    Vocabulary,
    greedy_text,
    open_session,
    worst_error,
)
from tools.models.rounding import layer_error, noises

Feeds = dict[str, Array]

PROMPT = "In a shocking finding, scientists discovered a herd of unicorns living in"
SENTENCES = [PROMPT, "A short one."]
GREEDY_TOKENS = 64
DETECTOR_SIZE, DETECTOR_WIDTH = 640, 16  # Those of YOLOv8n.
TIMING_SECONDS = 0.3
MOST_NOISE = 1.2  # Of quantisation, as a multiple of ONNX Runtime's.


def noise(name: str, *shape: int) -> Callable[[Path], Feeds]:
    return lambda _: {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def padded_sentences(folder: Path) -> Feeds:
    rows = list(map(Vocabulary(folder).encode, SENTENCES))
    longest = max(map(len, rows))
    ids = np.array([row + [0] * (longest - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)}


def segmented_sentences(folder: Path) -> Feeds:
    feeds = padded_sentences(folder)
    return {**feeds, "token_type_ids": np.zeros_like(feeds["input_ids"])}


def prompt_half_cached(folder: Path) -> Feeds:
    ids, decoder = Vocabulary(folder).encode(PROMPT), Decoder(folder)
    decoder.feed(ids[: len(ids) // 2])
    return decoder.feeds(ids[len(ids) // 2 :])


FEEDS: dict[str, Callable[[Path], Feeds]] = {
    "resnet-50": noise("pixel_values", 2, 3, 224, 224),
    "vit-base": noise("pixel_values", 2, 3, 224, 224),
    "distilbert": padded_sentences,
    "gpt2": prompt_half_cached,
    "whisper-tiny": noise("input_features", 1, 80, 3000),
    "detector": noise("image", 1, 3, DETECTOR_SIZE, DETECTOR_SIZE),
    "minilm-fused": segmented_sentences,
    "minilm-8-bit": segmented_sentences,
    "minilm-4-bit": segmented_sentences,
    "cnn-8-bit": noise("image", *CNN_IMAGES),
}


def folder_of(name: str) -> Path:
    if name != "detector" and name not in CONVERSIONS:
        return exported(name)
    folder = ROOT / "build" / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    if name in CONVERSIONS:
        CONVERSIONS[name](folder / "model.onnx")
    else:
        onnx.save(detector(DETECTOR_SIZE, DETECTOR_WIDTH), folder / "model.onnx")
    return folder


def compare(daemon: Daemon, name: str) -> tuple[bool, str]:
    """Whether cld and ONNX Runtime agree, and the figures."""
    folder = folder_of(name)
    model, feeds = folder / "model.onnx", FEEDS[name](folder)
    rounds = (folder / UNQUANTISED).exists()
    error = (layer_error if rounds else worst_error)(daemon, model, feeds)
    ours, theirs = take_turns(
        partial(model_seconds, daemon, model, feeds, TIMING_SECONDS),
        partial(median_seconds, partial(open_session(model).run, None, feeds), TIMING_SECONDS),
    )
    figures = f"error {error:7.1e}  cld {ours:8.1f} ms  ONNX Runtime {theirs:8.1f} ms"
    if rounds:
        ours, theirs = noises(daemon, model, folder / UNQUANTISED, feeds)
        figures += f"  noise {ours:.3f}, ONNX Runtime's {theirs:.3f}"
        return error <= TOLERANCE and ours <= MOST_NOISE * theirs, figures
    if name != "gpt2":
        return error <= TOLERANCE, figures
    text = daemon.run("generate", folder, PROMPT, GREEDY_TOKENS).stdout
    same = text == greedy_text(folder, PROMPT, GREEDY_TOKENS) + "\n"
    return error <= TOLERANCE and same, f"{figures}  {'same' if same else 'another'} greedy text"


def report(daemon: Daemon, name: str) -> bool:
    try:
        agrees, figures = compare(daemon, name)
    except (DaemonError, RefusedError, subprocess.CalledProcessError) as failure:
        agrees, figures = False, str(failure)
    print(f"{name:14}{'ok' if agrees else 'FAILED':8}{figures}", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev models", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FEEDS), help=", ".join(FEEDS))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in FEEDS]:
        parser.error(f"there is no model {unknown[0]}; choose from {', '.join(FEEDS)}")
    cache = Path(os.environ.get("CLD_TEST_CACHE") or build_folder() / "test-cache")
    with Daemon(cache_dir=cache, config="interpreter = never") as daemon:
        print(json.loads(daemon.cldctl("devices", "--json").stdout)[0]["name"], file=sys.stderr)
        agreed = [report(daemon, name) for name in names]
    sys.exit(0 if all(agreed) else "some models do not agree with ONNX Runtime")


if __name__ == "__main__":
    main()
