"""How each kind of model from transformers is called, for PyTorch's exporter to follow."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache


@dataclass
class Trace:
    """A call for the exporter to follow."""

    module: Any
    call: Callable[..., list[Any]]  # From the inputs, in order, to the outputs.
    inputs: dict[str, tuple[Any, list[int]]]  # A sample of each, and its open axes.
    outputs: list[str]


def image_classifier(model: Any) -> Trace:
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), [0])}
    return Trace(model, lambda pixels: [model(pixels).logits], inputs, ["logits"])


def text_encoder(model: Any) -> Trace:
    inputs = {
        name: (torch.ones(2, 9, dtype=torch.int64), [0, 1])
        for name in ["input_ids", "attention_mask"]
    }
    return Trace(model, lambda ids, mask: [model(ids, mask)[0]], inputs, ["last_hidden_state"])


def speech_encoder(model: Any) -> Trace:
    encoder = model.encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), [0])}
    return Trace(encoder, lambda features: [encoder(features)[0]], inputs, ["last_hidden_state"])


def text_decoder(model: Any) -> Trace:
    """One graph for the prompt and for each later token: the cache may be empty."""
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
