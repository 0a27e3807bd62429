"""What tells one family of models from another, and one model of a family from another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from ..errors import ModelError


@dataclass(frozen=True)
class Architecture:
    """A decoder with RMS norms, rotary positions, grouped heads and a gated MLP.

    Any projection may have a bias, and a model with no output matrix uses its embeddings.
    """

    activation: Literal["silu", "gelu_pytorch_tanh"] = "silu"
    norms_heads: bool = False
    """Each query and key has an RMS norm of its own."""
    norms_outputs: bool = False
    """The results of attention and of the MLP are normalised too."""
    scales_embeddings: bool = False
    norm_offset: float = 0
    """Safetensors hold each norm's weights less this number."""
    interleaved_in_gguf: bool = False
    """GGUF files have the two halves of each query and key interleaved."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What a config.json may leave out."""


# By `model_type` in config.json, and by `general.architecture` in GGUF, where Mistral is "llama".
ARCHITECTURES = {
    "llama": Architecture(interleaved_in_gguf=True),
    "mistral": Architecture(interleaved_in_gguf=True, defaults={"sliding_window": 4096}),
    "qwen2": Architecture(defaults={"use_sliding_window": False}),
    "qwen3": Architecture(
        norms_heads=True, defaults={"use_sliding_window": False, "head_dim": 128}
    ),
    "gemma3": Architecture(
        activation="gelu_pytorch_tanh",
        norms_heads=True,
        norms_outputs=True,
        scales_embeddings=True,
        norm_offset=1,
        defaults={
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "query_pre_attn_scalar": 256,
            "max_position_embeddings": 131072,
            "rope_theta": 1e6,
            "rope_local_base_freq": 1e4,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
        },
    ),
}


def find_architecture(name: str) -> Architecture:
    if found := ARCHITECTURES.get(name.removesuffix("_text")):
        return found
    raise ModelError(f'the architecture "{name}" is none of {", ".join(ARCHITECTURES)}')


@dataclass(frozen=True, eq=False)
class Rope:
    """Rotary positions: a pair of elements turns by its frequency times the token's position."""

    frequencies: npt.NDArray[np.float64]
    magnitude: float = 1


def make_rope(head_size: int, parameters: Mapping[str, Any]) -> Rope:
    """`parameters` are named as in a config.json."""
    pairs, theta = np.arange(head_size // 2), parameters["rope_theta"]
    plain = theta ** (-2 * pairs / head_size)
    kind = parameters.get("rope_type", parameters.get("type", "default"))
    if parameters.get("partial_rotary_factor", 1) != 1:
        raise ModelError("rotary positions must cover the whole of each head")
    if kind in ("default", "none", "dynamic"):  # "dynamic" differs only beyond the context.
        return Rope(plain)
    if kind not in ("linear", "llama3", "yarn"):
        raise ModelError(f'the rope scaling "{kind}" is none of linear, dynamic, llama3 and yarn')
    factor = parameters["factor"]
    if kind == "linear":
        return Rope(plain / factor)

    # Pairs that turned often within the original context keep their frequency, and slow ones are
    # stretched. The two kinds blend differently in between.
    turns = plain * parameters["original_max_position_embeddings"] / (2 * math.pi)
    if kind == "llama3":
        low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
        kept, magnitude = np.clip((turns - low) / (high - low), 0, 1), 1.0
    else:
        limits = parameters.get("beta_fast") or 32, parameters.get("beta_slow") or 1
        first, last = (head_size / 2 * math.log(turns[0] / limit, theta) for limit in limits)
        if parameters.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, head_size - 1)
        kept = 1 - np.clip((pairs - first) / (last - first or 0.001), 0, 1)
        magnitude = parameters.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
    return Rope(plain * (kept + (1 - kept) / factor), magnitude)


@dataclass(frozen=True)
class Layer:
    rope: Rope
    window: int = 0
    """The tokens that a query sees, itself included, or 0 for all."""


@dataclass(frozen=True)
class Config:
    architecture: Architecture
    layers: list[Layer]
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    attention_scale: float
    epsilon: float
    context: int
