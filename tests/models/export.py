"""Exports a published model from PyTorch to ONNX, with its settings and vocabulary."""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification, DynamicCache

from support.models import BPE_FILES, fetch


@dataclass
class Trace:
    """A call for the exporter to follow."""

    module: Any
    call: Callable[..., list[Any]]  # From the inputs, in order, to the outputs.
    inputs: dict[str, tuple[Any, list[int]]]  # A sample of each, and its open axes.
    outputs: list[str]


def image_classifier(source: Path) -> Trace:
    model = AutoModelForImageClassification.from_pretrained(source)
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), [0])}
    return Trace(model, lambda pixels: [model(pixels).logits], inputs, ["logits"])


def text_encoder(source: Path) -> Trace:
    model = AutoModel.from_pretrained(source)
    inputs = {
        name: (torch.ones(2, 9, dtype=torch.int64), [0, 1])
        for name in ["input_ids", "attention_mask"]
    }
    return Trace(model, lambda ids, mask: [model(ids, mask)[0]], inputs, ["last_hidden_state"])


def speech_encoder(source: Path) -> Trace:
    encoder = AutoModel.from_pretrained(source).encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), [0])}
    return Trace(encoder, lambda features: [encoder(features)[0]], inputs, ["last_hidden_state"])


def text_decoder(source: Path) -> Trace:
    """One graph for the prompt and for each later token: the cache may be empty."""
    model = AutoModelForCausalLM.from_pretrained(source)
    config, past, added = model.config, 5, 3
    halves = [f"{layer}.{half}" for layer in range(config.n_layer) for half in ["key", "value"]]

    def call(ids: Any, positions: Any, mask: Any, *tensors: Any) -> list[Any]:
        cache = DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))
        logits = model(ids, position_ids=positions, attention_mask=mask, past_key_values=cache)[0]
        return [logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))]

    lengths = {"input_ids": added, "position_ids": added, "attention_mask": past + added}
    inputs = {name: (torch.ones(1, n, dtype=torch.int64), [1]) for name, n in lengths.items()}
    shape = (1, config.n_head, past, config.n_embd // config.n_head)
    inputs |= {f"past_key_values.{half}": (torch.zeros(shape), [2]) for half in halves}
    return Trace(model, call, inputs, ["logits", *(f"present.{half}" for half in halves)])


@dataclass
class Published:
    repository: str
    trace: Callable[[Path], Trace]
    files: list[str] = field(default_factory=list)  # Kept beside the export, with config.json.


PUBLISHED = {
    "resnet-50": Published("microsoft/resnet-50", image_classifier, ["preprocessor_config.json"]),
    "vit-base": Published("google/vit-base-patch16-224", image_classifier),
    "distilbert": Published("distilbert/distilbert-base-uncased", text_encoder, ["tokenizer.json"]),
    "gpt2": Published("openai-community/gpt2", text_decoder, BPE_FILES),
    "distilgpt2": Published("distilbert/distilgpt2", text_decoder, BPE_FILES),
    "whisper-tiny": Published("openai/whisper-tiny", speech_encoder),
}


def write_onnx(trace: Trace, path: Path) -> None:
    def forward(_: Any, *inputs: Any) -> list[Any]:
        return trace.call(*inputs)

    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": forward})()
    wrapper.inner = trace.module
    samples, axes = zip(*trace.inputs.values(), strict=True)
    torch.onnx.export(
        wrapper.eval(),
        samples,
        path,
        input_names=list(trace.inputs),
        output_names=trace.outputs,
        dynamic_shapes=[tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)],
        verbose=False,
    )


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
        write_onnx(model.trace(source), draft / "model.onnx")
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
