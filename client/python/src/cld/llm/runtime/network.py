"""A decoder as one program: a step takes some tokens, updates the cache, and gives logits."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import numpy.typing as npt

import cld

from ..errors import ModelError
from ..loading.architectures import Layer, Rope
from ..loading.checkpoint import FLOAT_FORMATS, Checkpoint, Weight

PAGE = 16
"""Tokens to a page of the cache."""

MOST_ROWS = 256
"""Of logits in one step."""

_FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ONNX_TYPES = {"float32": 1, "float16": 10}


def cache_type(checkpoint: Checkpoint) -> str:
    is_f32 = all(weight.format == "F32" for weight in checkpoint.weights.values())
    return "float32" if is_f32 else "float16"


class _Builder:
    """The layers that all architectures share. Between products, values are f32."""

    def __init__(
        self, client: cld.Client, checkpoint: Checkpoint, progress: Callable[[int], object]
    ) -> None:
        self.graph, self.op = (graph := client.graph()), graph.op
        self.config, self.unused = checkpoint.config, dict(checkpoint.weights)
        self.progress, self.cache_type = progress, cache_type(checkpoint)
        self.on_cpu = client.device.kind == "cpu"
        self.positions = graph.input("positions", np.int32, ["tokens"])
        self.slots = graph.input("slots", np.int64, ["tokens", 1])
        self.page_table = graph.input("page_table", np.int32, ["sequences", None])
        self.rotation = cache(self._rotation)

    # Weights

    def take(self, name: str, *shape: int) -> Weight:
        if not (weight := self.unused.pop(name, None)):
            raise ModelError(f"it lacks the tensor {name}")
        if weight.shape != shape:
            raise ModelError(f"{name} has the shape {list(weight.shape)}, and not {list(shape)}")
        self.progress(weight.size)
        return weight

    def vector(self, name: str, size: int) -> npt.NDArray[np.float32]:
        weight = self.take(name, size)
        if weight.format not in FLOAT_FORMATS:
            raise ModelError(f"{name} is a vector, and cannot have the type {weight.format}")
        return weight.read().astype(np.float32)

    def matrix(self, parts: Sequence[Weight]) -> tuple[cld.Value, str]:
        """The rows of weights of one format, and the type in which products with them are made."""
        form, arrays = parts[0].format, [part.read() for part in parts]
        data = np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])
        if form == "F32" or (form in FLOAT_FORMATS and not self.on_cpu):
            return self.graph.constant(data), _FLOAT_TYPES[form]
        dtype = "float32" if self.on_cpu else "float16"
        attributes: dict[str, Any] = {"format": form, "to": _ONNX_TYPES[dtype]}
        return self.extension("DequantizeBlocks", [data.view(np.uint8)], attributes), dtype

    # Layers

    def extension(self, name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> cld.Value:
        return self.graph.node(name, inputs, attributes, domain="cld", opset=1)[0]

    def slice(self, x: cld.Value, axis: int, start: int, end: int, step: int = 1) -> cld.Value:
        return self.op("Slice", x, [start], [end], [axis], [step])

    def multiply(self, x: cld.Value, matrix: cld.Value, dtype: str) -> cld.Value:
        return (x.astype(dtype) @ matrix.transpose()).astype(np.float32)

    def project(self, x: cld.Value, depth: int, outputs: dict[str, int]) -> cld.Value:
        """Several projections side by side, in one product where their formats agree."""
        weights = [self.take(f"{name}.weight", size, depth) for name, size in outputs.items()]
        runs = [list(run) for _, run in groupby(weights, lambda weight: weight.format)]
        y = self.op("Concat", *(self.multiply(x, *self.matrix(run)) for run in runs), axis=1)
        if not any(f"{name}.bias" in self.unused for name in outputs):
            return y
        return y + np.concatenate([self.vector(f"{n}.bias", size) for n, size in outputs.items()])

    def norm(self, x: cld.Value, name: str) -> cld.Value:
        scale = self.vector(f"{name}.weight", self.config.width)
        return self.op("RMSNormalization", x, scale, epsilon=float(self.config.epsilon))

    def _rotation(self, rope: Rope) -> tuple[cld.Value, cld.Value]:
        """What multiplies each half of a head, and what multiplies the other half."""
        angles = self.positions.astype(np.float32).reshape([-1, 1, 1, 1])
        angles = angles * rope.frequencies.astype(np.float32)
        sines = self.op("Sin", angles) * np.array([[-1], [1]], np.float32)
        is_sine = np.array([False, True])[:, None, None]
        both = self.op("Where", is_sine, sines, self.op("Cos", angles)) * float(rope.magnitude)
        return self.slice(both, 1, 0, 1), self.slice(both, 1, 1, 2)

    def rotate(self, x: cld.Value, block: str, rope: Rope) -> cld.Value:
        """Takes all heads of queries, keys and values at once, so that it is one launch."""
        config = self.config
        counts = [config.heads, config.kv_heads, config.kv_heads]
        x = x.reshape([-1, sum(counts), 2, config.head_size // 2])
        own, other = x, self.slice(x, 2, -1, -3, -1)
        if config.architecture.norms_heads:
            norms = [self.vector(f"{block}.attn_{n}_norm.weight", config.head_size) for n in "qk"]
            scale = np.repeat([*norms, norms[1]], counts, axis=0).reshape(sum(counts), 2, -1)
            own, other = own * scale, other * scale[:, ::-1]
        cosines, sines = self.rotation(rope)
        turned = own * cosines + other * sines
        if config.architecture.norms_heads:
            turned /= self.op("Sqrt", (x * x).mean([2, 3], keepdims=True) + float(config.epsilon))
        is_value = np.repeat([False, False, True], counts)[:, None, None]
        heads = self.op("Where", is_value, x, turned).astype(self.cache_type)
        return heads.reshape([-1, sum(counts), config.head_size])

    def attention(self, x: cld.Value, number: int, layer: Layer) -> cld.Value:
        config, block = self.config, f"blk.{number}"
        heads, kv_heads, size = config.heads, config.kv_heads, config.head_size
        counts = {"q": heads, "k": kv_heads, "v": kv_heads}
        outputs = {f"{block}.attn_{name}": count * size for name, count in counts.items()}
        x = self.rotate(self.project(x, config.width, outputs), block, layer.rope)

        # A slot of the cache holds a token's keys, and then its values.
        slot = [2 * kv_heads, size]
        pages = self.graph.input(f"cache{number}", self.cache_type, ["pages", PAGE, *slot])
        entries = self.slice(x, 1, heads, heads + 2 * kv_heads)
        pages = self.op("ScatterND", pages.reshape([-1, *slot]), self.slots, entries)
        pages = pages.reshape([-1, PAGE, *slot])
        self.graph.output(f"cache{number}", pages)

        keys, values = (self.slice(pages, 2, first, first + kv_heads) for first in [0, kv_heads])
        inputs = [self.slice(x, 1, 0, heads), keys, values, self.page_table, self.positions]
        attributes = {"scale": float(config.attention_scale), "window": layer.window}
        y = self.extension("PagedAttention", inputs, attributes).reshape([-1, heads * size])
        return self.project(y, heads * size, {f"{block}.attn_output": config.width})

    def mlp(self, x: cld.Value, block: str) -> cld.Value:
        config = self.config
        outputs = {f"{block}.ffn_{name}": config.mlp_width for name in ["gate", "up"]}
        both = self.project(x, config.width, outputs)
        gate, up = self.graph.node("Split", [both], {"axis": 1, "num_outputs": 2}, outputs=2)
        if config.architecture.activation == "silu":
            hidden = gate * self.op("Sigmoid", gate) * up
        else:
            hidden = self.op("Gelu", gate, approximate="tanh") * up
        down = {f"{block}.ffn_down": config.width}
        if not config.architecture.norms_outputs or f"{block}.ffn_down.bias" in self.unused:
            return self.project(hidden, config.mlp_width, down)
        # With a norm after it, nothing in training kept this product within the range of f16.
        return self.project(hidden * 2.0**-6, config.mlp_width, down) * 2.0**6

    def block(self, x: cld.Value, number: int, layer: Layer) -> cld.Value:
        block, norms_outputs = f"blk.{number}", self.config.architecture.norms_outputs
        y = self.attention(self.norm(x, f"{block}.attn_norm"), number, layer)
        x = x + (self.norm(y, f"{block}.post_attention_norm") if norms_outputs else y)
        y = self.mlp(self.norm(x, f"{block}.ffn_norm"), block)
        return x + (self.norm(y, f"{block}.post_ffw_norm") if norms_outputs else y)

    def decoder(self, vocabulary: int) -> None:
        config, graph = self.config, self.graph
        tokens = graph.input("tokens", np.int32, ["tokens"])
        sampled = graph.input("sampled", np.int32, [MOST_ROWS])
        earlier = self.op("Gather", sampled, self.op("Max", -1 - tokens, np.int32(0)))
        tokens = self.op(
            "Where", tokens < 0, self.op("Min", earlier, np.int32(vocabulary - 1)), tokens
        )

        matrix, dtype = self.matrix([self.take("token_embd.weight", vocabulary, config.width)])
        x = self.op("Gather", matrix, tokens).astype(np.float32)
        if config.architecture.scales_embeddings:
            x *= config.width**0.5
        for number, layer in enumerate(config.layers):
            x = self.block(x, number, layer)
        x = self.norm(self.op("Gather", x, graph.input("rows", np.int32, [None])), "output_norm")
        if "output.weight" in self.unused:
            matrix, dtype = self.matrix([self.take("output.weight", vocabulary, config.width)])
        graph.output("logits", self.multiply(x, matrix, dtype))


def vocabulary_of(checkpoint: Checkpoint) -> int:
    if "token_embd.weight" not in checkpoint.weights:
        raise ModelError("it lacks the tensor token_embd.weight")
    return checkpoint.weights["token_embd.weight"].shape[0]


def load_network(
    client: cld.Client, checkpoint: Checkpoint, progress: Callable[[int], object]
) -> cld.Program:
    """Loads the program of a step. `progress` is told the bytes of each weight that is read.

    The program's inputs are these, and each sequence has an equal share of the tokens:

        tokens      ids. -1 - n stands for `sampled[n]`, which the host need not know yet
        positions   of each token in its sequence, or -1 for padding
        slots       where in the cache each token goes: page * PAGE + position % PAGE
        page_table  each sequence's pages
        rows        the tokens whose logits are wanted
        cacheN      layer N's keys and values, which the output of that name updates in place
    """
    builder = _Builder(client, checkpoint, progress)
    builder.decoder(vocabulary_of(checkpoint))
    if builder.unused:
        raise ModelError(f"its architecture has no use for the tensor {min(builder.unused)}")
    is_exact = builder.cache_type == "float32"
    return builder.graph.load(batching="off", precision="f32" if is_exact else "f16")
