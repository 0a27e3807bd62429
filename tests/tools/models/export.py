"""Exports a published model from PyTorch to ONNX, with its settings and vocabulary."""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification

from support.models import BPE_FILES, fetch
from tools.models.traces import (
    Trace,
    image_classifier,
    speech_encoder,
    text_decoder,
    text_encoder,
    write_onnx,
)


@dataclass
class Published:
    repository: str
    family: Any
    trace: Callable[[Any], Trace]
    files: list[str] = field(default_factory=list)  # Kept beside the export, with config.json.


PUBLISHED = {
    "resnet-50": Published(
        "microsoft/resnet-50",
        AutoModelForImageClassification,
        image_classifier,
        ["preprocessor_config.json"],
    ),
    "vit-base": Published(
        "google/vit-base-patch16-224", AutoModelForImageClassification, image_classifier
    ),
    "distilbert": Published(
        "distilbert/distilbert-base-uncased", AutoModel, text_encoder, ["tokenizer.json"]
    ),
    "gpt2": Published("openai-community/gpt2", AutoModelForCausalLM, text_decoder, BPE_FILES),
    "distilgpt2": Published("distilbert/distilgpt2", AutoModelForCausalLM, text_decoder, BPE_FILES),
    "whisper-tiny": Published("openai/whisper-tiny", AutoModel, speech_encoder),
}


def export(model: Published, folder: Path) -> None:
    files = [fetch(model.repository, name) for name in ["config.json", *model.files]]
    source = fetch(model.repository, "model.safetensors").parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder appears whole, so that an interrupted export is never taken for a finished one.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        for file in files:
            shutil.copy(file, draft)
        write_onnx(model.trace(model.family.from_pretrained(source)), draft / "model.onnx")
        draft.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PUBLISHED)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of torchvision's absence.
    export(PUBLISHED[options.name], options.folder)


if __name__ == "__main__":
    main()
