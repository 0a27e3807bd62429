"""Programs built on ONNX Runtime, each used as its own manual says. None knows of cld.

This runs in the environment of requirements/apps.txt. Each program imports only its own packages,
so that its memory is its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.apps import inputs

Result = dict[str, Any]


@dataclass(frozen=True)
class Program:
    open: Callable[[], Any]
    """Loads the models."""
    run: Callable[[Any, Any], Result]
    """Serves one request, with what `open` gave."""
    requests: Sequence[Any]
    """Each of another size."""


def rapidocr(_: Path) -> Program:
    from rapidocr import RapidOCR

    def run(engine: Any, page: Any) -> Result:
        found = engine(page)
        return {"text": found.txts, "boxes": found.boxes.round(), "scores": found.scores}

    return Program(partial(RapidOCR, params={"Global.log_level": "warning"}), run, inputs.pages())


def fastembed(folder: Path) -> Program:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = inputs.MINILM
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    return Program(
        partial(TextEmbedding, name, specific_model_path=str(folder / "minilm")),
        lambda model, texts: {"embeddings": list(model.embed(texts))},
        [inputs.SENTENCES * 4, inputs.SENTENCES[:1], [" ".join(inputs.SENTENCES)] * 3],
    )


def piper(folder: Path) -> Program:
    from piper import PiperVoice, SynthesisConfig

    def run(voice: Any, text: str) -> Result:
        chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
        return {"waveform": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return Program(partial(PiperVoice.load, folder / "piper.onnx"), run, inputs.SENTENCES)


def kokoro(folder: Path, model: str) -> Program:
    from kokoro_onnx import Kokoro

    return Program(
        partial(Kokoro, str(folder / f"{model}.onnx"), str(folder / "voices.npz")),
        lambda speaker, text: {"waveform": speaker.create(text, "made-up", trim=False)[0]},
        inputs.SENTENCES,
    )


def faster_whisper(_: Path) -> Program:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    def run(model: Any, audio: Any) -> Result:
        spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=300))
        speech = [[span["start"], span["end"]] for span in spans]
        return {"speech": speech, "probabilities": model(audio)}

    return Program(get_vad_model, run, [inputs.babble(frames) for frames in (320, 200, 470)])


def skl2onnx(folder: Path) -> Program:
    import onnxruntime

    def run(session: Any, rows: Result) -> Result:
        labels, odds = session.run(None, rows)
        return {"labels": list(labels), "probabilities": [list(row.values()) for row in odds]}

    return Program(
        partial(onnxruntime.InferenceSession, folder / "pipeline.onnx"),
        run,
        [inputs.table(rows) for rows in (1000, 1, 77)],
    )


PROGRAMS: dict[str, Callable[[Path], Program]] = {
    "rapidocr": rapidocr,
    "fastembed": fastembed,
    "piper": piper,
    "kokoro": partial(kokoro, model="kokoro"),
    "kokoro-quantised": partial(kokoro, model="kokoro-quantised"),
    "faster-whisper": faster_whisper,
    "skl2onnx": skl2onnx,
}

# Kokoro, f32 and quantised, is held against the f32 model with an exact STFT: see inputs.py.
EXACT = {name: f"{name}-exact" for name in ("kokoro", "kokoro-quantised")}
PROGRAMS_AND_JUDGES = PROGRAMS | {exact: partial(kokoro, model=exact) for exact in EXACT.values()}
