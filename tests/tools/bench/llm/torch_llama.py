"""The peer: a Llama in f16 in PyTorch, with fixed shapes, compiled, and under a CUDA graph."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.nn import functional

from support.language_models import Json


def norm(x: Any, scale: Any) -> Any:
    return functional.rms_norm(x, scale.shape, scale, 1e-5)


def layer(x: Any, y: Any, weights: Any, keys: Any, values: Any, turns: Any) -> tuple[Any, Any]:
    """The input is x + y, and so is the result, so that the sum fuses with the next norm."""
    first_norm, qkv, output, second_norm, gate_and_up, down = weights
    batch, kv_heads, _, size = keys.shape
    length, x = x.shape[1], x + y
    heads = (
        functional.linear(norm(x, first_norm), qkv).view(batch, length, -1, size).transpose(1, 2)
    )
    low, high = heads[:, :-kv_heads].chunk(2, -1)
    positions, cos, sin = turns
    turned = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
    keys[:, :, positions], values[:, :, positions] = turned[:, -kv_heads:], heads[:, -kv_heads:]
    mixed = functional.scaled_dot_product_attention(
        turned[:, :-kv_heads], keys, values, is_causal=length > 1, enable_gqa=True
    )
    x = x + functional.linear(mixed.transpose(1, 2).flatten(2), output)
    gate, up = functional.linear(norm(x, second_norm), gate_and_up).chunk(2, -1)
    return x, functional.linear(functional.silu(gate) * up, down)


def head(x: Any, y: Any, scale: Any, matrix: Any) -> Any:
    return functional.linear(norm(x[:, -1] + y[:, -1], scale), matrix).argmax(1)


@cache
def compiled(function: Callable[..., Any]) -> Any:
    return torch.compile(function, dynamic=False, fullgraph=True)


def noise(*shape: int, spread: float = 0.02) -> Any:
    return spread * torch.randn(*shape, dtype=torch.half, device="cuda")


class Llama:
    def __init__(self, config: Json) -> None:
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.kv_heads, self.size = config["num_key_value_heads"], config["head_dim"]
        shapes = [(width,), (width + 2 * self.kv_heads * self.size, width), (width, width)]
        shapes += [(width,), (2 * hidden, width), (width, hidden)]
        self.layers = [
            [noise(*shape) + (len(shape) == 1) for shape in shapes]
            for _ in range(config["num_hidden_layers"])
        ]
        self.embeddings = noise(config["vocab_size"], width)

    def record(self, batch: int, length: int, context: int) -> Callable[[], None]:
        """A step of `length` tokens for each sequence, which then has `context` tokens."""
        tokens = torch.randint(40000, (batch, length), device="cuda")
        angles = noise(length, self.size // 2, spread=1)
        turns = torch.arange(context - length, context, device="cuda"), angles.cos(), angles.sin()
        caches = [
            [noise(batch, self.kv_heads, context, self.size, spread=1) for _ in "kv"]
            for _ in self.layers
        ]

        def step() -> None:
            x = self.embeddings[tokens]
            y = torch.zeros_like(x)
            for weights, pair in zip(self.layers, caches, strict=True):
                x, y = compiled(layer)(x, y, weights, *pair, turns)
            tokens[:, -1] = compiled(head)(x, y, self.layers[0][0], self.embeddings)

        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()

        def replay(_keeps_alive: object = step) -> None:
            graph.replay()
            tokens[0, -1].item()

        return replay


def copy_step(size: int) -> Callable[[], None]:
    """A copy on the device that reads and writes `size` bytes in all."""
    source, target = (noise(size // 4) for _ in range(2))

    def copy() -> None:
        target.copy_(source)
        torch.cuda.synchronize()

    return copy
