"""A model as its files have it, whichever their format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from ..text.template import ChatTemplate
from ..text.tokenizer import Tokenizer
from .architectures import Config

FLOAT_FORMATS = ("F32", "F16", "BF16")
BLOCK_FORMATS = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K")


@dataclass(frozen=True)
class Weight:
    format: str
    shape: tuple[int, ...]
    size: int
    """In bytes."""
    read: Callable[[], npt.NDArray[Any]]
    """Gives floats or, in a block format, a row of bytes for each row of the matrix."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    weights: Mapping[str, Weight]
    """By their names in GGUF. Rotary positions pair each half of a head with the other half."""
    tokenizer: Tokenizer
    template: ChatTemplate | None
