"""A decoder as one program: a step takes some tokens, updates the cache, and gives logits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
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

_RUN = 8
"""On a GPU, a product's epilogue can combine the columns of two neighbouring runs of this many."""

Places = npt.NDArray[np.int_]
"""Where each column of a product goes."""

_FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ONNX_TYPES = {"float32": 1, "float16": 10}


def cache_type(checkpoint: Checkpoint) -> str:
    is_f32 = all(weight.format == "F32" for weight in checkpoint.weights.values())
    return "float32" if is_f32 else "float16"


def _interleaved(count: int, width: int, run: int) -> Places:
    """For `count` columns, if the halves of every `width` take turns in runs."""
    return np.arange(count).reshape(-1, width // 2 // run, 2, run).swapaxes(1, 2).ravel()


def _joined(arrays: Sequence[npt.NDArray[Any]], places: Places | None) -> npt.NDArray[Any]:
    """The arrays' rows, each in its place. A lone array needs no places."""
    if places is None:
        (joined,) = arrays
        return joined
    joined = np.empty((len(places), *arrays[0].shape[1:]), arrays[0].dtype)
    for array, end in zip(arrays, accumulate(map(len, arrays)), strict=True):
        joined[places[end - len(array) : end]] = array
    return joined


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
        self.rows = graph.input("rows", np.int32, [None])
        self.head_run = self.run_for(self.config.head_size)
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

    def run_for(self, width: int) -> int:
        """The runs in which the halves of `width` columns are best interleaved."""
        return width // 2 if self.on_cpu or width % (2 * _RUN) else _RUN

    def matrix(self, form: str, data: npt.NDArray[Any]) -> tuple[cld.Value, str]:
        """Weights of that format, and the type in which products with them are made."""
        data = np.ascontiguousarray(data)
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

    def products(
        self, x: cld.Value, depth: int, outputs: dict[str, int], places: Places | None = None
    ) -> Iterator[tuple[cld.Value, int, int]]:
        """Several projections side by side, in one product where their formats agree.

        Gives each product, and the columns where it starts and ends. `places` reorders the columns
        within each product.
        """
        weights = {name: self.take(f"{name}.weight", size, depth) for name, size in outputs.items()}
        has_biases, end = any(f"{name}.bias" in self.unused for name in outputs), 0
        for form, alike in groupby(outputs, lambda name: weights[name].format):
            names = list(alike)
            start, end = end, end + sum(outputs[name] for name in names)
            own = None if places is None else places[start:end] - start
            y = self.multiply(
                x, *self.matrix(form, _joined([weights[n].read() for n in names], own))
            )
            if has_biases:
                y += _joined([self.vector(f"{n}.bias", outputs[n]) for n in names], own)
            yield y, start, end

    def project(
        self, x: cld.Value, depth: int, outputs: dict[str, int], places: Places | None = None
    ) -> cld.Value:
        return self.op("Concat", *(y for y, *_ in self.products(x, depth, outputs, places)), axis=1)

    def norm(self, x: cld.Value, name: str) -> cld.Value:
        scale = self.vector(f"{name}.weight", self.config.width)
        return self.op("RMSNormalization", x, scale, epsilon=float(self.config.epsilon))

    def _rotation(self, rope: Rope) -> tuple[cld.Value, cld.Value]:
        """What multiplies each half of a head, and what multiplies the other half."""
        angles = self.positions.astype(np.float32).reshape([-1, 1, 1, 1, 1])
        angles = angles * rope.frequencies.astype(np.float32).reshape(-1, 1, self.head_run)
        sines = self.op("Sin", angles) * np.array([[-1], [1]], np.float32)
        is_sine = np.array([False, True]).reshape(2, 1, 1, 1)
        both = self.op("Where", is_sine, sines, self.op("Cos", angles)) * float(rope.magnitude)
        return self.slice(both, 1, 0, 1), self.slice(both, 1, 1, 2)

    def rotate(self, x: cld.Value, block: str, rope: Rope, kinds: str) -> cld.Value:
        """Takes all heads of a product at once, so that it can be the product's epilogue.

        `kinds` has q, k or v for each head.
        """
        config, size = self.config, self.config.head_size
        if set(kinds) == {"v"}:
            return x
        x = x.reshape([-1, len(kinds), size // 2 // self.head_run, 2, self.head_run])
        own, other = x, self.slice(x, 3, -1, -3, -1)
        if config.architecture.norms_heads:
            norms = {
                n: self.vector(f"{block}.attn_{n}_norm.weight", size) for n in "qk" if n in kinds
            }
            scale = np.array([norms.get(kind, np.ones(size, np.float32)) for kind in kinds])
            scale = scale.reshape(len(kinds), 2, -1, self.head_run).swapaxes(1, 2)
            own, other = own * scale, other * scale[:, :, ::-1]
        cosines, sines = self.rotation(rope)
        turned = own * cosines + other * sines
        if config.architecture.norms_heads:
            turned /= self.op(
                "Sqrt", (x * x).mean([2, 3, 4], keepdims=True) + float(config.epsilon)
            )
        is_value = np.array([kind == "v" for kind in kinds]).reshape(-1, 1, 1, 1)
        return self.op("Where", is_value, x, turned) if "v" in kinds else turned

    def store(self, pages: cld.Value, entries: cld.Value, kinds: str) -> cld.Value:
        """A slot of the cache has a token's keys, then its values. This writes either or both."""
        slots = self.slots if len(set(kinds)) == 2 else 2 * self.slots + int("v" in kinds)
        rows = pages.reshape([-1, len(kinds), self.config.head_size])
        return self.op("ScatterND", rows, slots, entries)

    def attention(self, x: cld.Value, number: int, layer: Layer) -> cld.Value:
        config, block = self.config, f"blk.{number}"
        heads, kv_heads, size = config.heads, config.kv_heads, config.head_size
        kinds = "q" * heads + "k" * kv_heads + "v" * kv_heads
        outputs = {f"{block}.attn_{kind}": kinds.count(kind) * size for kind in "qkv"}
        page = [PAGE, 2 * kv_heads, size]
        pages = self.graph.input(f"cache{number}", self.cache_type, ["pages", *page])

        # The order of their features is nothing to queries and keys, as long as they agree.
        places, rotated = np.arange(len(kinds) * size), (heads + kv_heads) * size
        places[:rotated] = _interleaved(rotated, size, self.head_run)
        for y, start, end in self.products(x, config.width, outputs, places):
            own = kinds[start // size : end // size]
            part = self.rotate(y, block, layer.rope, own).astype(self.cache_type)
            part = part.reshape([-1, len(own), size])
            if "q" in own:
                queries = self.slice(part, 1, 0, heads)
            if cached := own.lstrip("q"):
                pages = self.store(pages, self.slice(part, 1, -len(cached), len(own)), cached)
        pages = pages.reshape([-1, *page])
        self.graph.output(f"cache{number}", pages)

        keys, values = (self.slice(pages, 2, first, first + kv_heads) for first in [0, kv_heads])
        inputs = [queries, keys, values, self.page_table, self.positions]
        attributes = {"scale": float(config.attention_scale), "window": layer.window}
        return self.extension("PagedAttention", inputs, attributes).reshape([-1, heads * size])

    def mlp(self, x: cld.Value, block: str) -> cld.Value:
        config, width = self.config, self.config.mlp_width
        outputs = {f"{block}.ffn_{name}": width for name in ["gate", "up"]}
        weights = [self.unused.get(f"{name}.weight") for name in outputs]
        is_one_product = len({weight and weight.format for weight in weights}) == 1
        run = self.run_for(2 * width) if is_one_product else width
        both = self.project(x, config.width, outputs, _interleaved(2 * width, 2 * width, run))
        both = both.reshape([-1, width // run, 2, run])
        gate, up = (self.slice(both, 2, half, half + 1).reshape([-1, width]) for half in range(2))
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
        """The last block gives only the rows whose logits are wanted."""
        config, block = self.config, f"blk.{number}"
        norms_outputs = config.architecture.norms_outputs
        y = self.attention(self.norm(x, f"{block}.attn_norm"), number, layer)
        if number == len(config.layers) - 1:
            x, y = self.op("Gather", x, self.rows), self.op("Gather", y, self.rows)
        y = self.project(y, config.heads * config.head_size, {f"{block}.attn_output": config.width})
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

        table = self.take("token_embd.weight", vocabulary, config.width)
        matrix, dtype = self.matrix(table.format, table.read())
        x = self.op("Gather", matrix, tokens).astype(np.float32)
        if config.architecture.scales_embeddings:
            x *= config.width**0.5
        for number, layer in enumerate(config.layers):
            x = self.block(x, number, layer)
        x = self.norm(x, "output_norm")
        if "output.weight" in self.unused:
            table = self.take("output.weight", vocabulary, config.width)
            matrix, dtype = self.matrix(table.format, table.read())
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
