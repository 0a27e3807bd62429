"""One random problem of the sweep, and the pieces that problems are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from support.inference import Array, model_of

T = TypeVar("T")
Feeds = dict[str, Array]


@dataclass
class Case:
    summary: str
    model: onnx.ModelProto
    feeds: Feeds
    judged: onnx.ModelProto | None = None
    """What ONNX Runtime runs, if that is not the model itself."""
    rounds: bool = False
    """It quantises what it computes, so a few results may be off by a step."""
    may_saturate: bool = False
    """It multiplies u8 by i8, which ONNX Runtime by default sums in 16 bits on some processors."""


class Dice:
    """Seeded choices. `scale` bounds the sizes: 1 suits a GPU."""

    def __init__(self, seed: Sequence[int], scale: float) -> None:
        self.random, self.scale = np.random.default_rng(seed), scale

    def one_of(self, *choices: T) -> T:
        return choices[self.random.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def between(self, least: int, most: int) -> int:
        return int(self.random.integers(least, most + 1))

    def size(self, most: int, scales: bool = True) -> int:
        """Of any magnitude, and often at or beside a multiple of a vector or a tile."""
        most = max(int(most * self.scale), 2) if scales else most
        size = int(most ** self.random.random() ** 0.5)
        grain = self.one_of(1, 4, 8, 8, 16, 32, 64, 128)
        rounded = -(-size // grain) * grain + self.one_of(0, 0, 0, 0, -1, 1)
        return rounded if 1 <= rounded <= min(most, 4 * size) else size

    def numbers(self, *shape: int, scale: float = 1) -> Array:
        return self.random.standard_normal(shape, np.float32) * np.float32(scale)


def case_of(body: str, feeds: Feeds, opset: int = 20, /, **constants: Any) -> Case:
    arrays = feeds | {name: np.asarray(x) for name, x in constants.items()}
    shapes = " ".join(f"{name}{list(x.shape)}" for name, x in arrays.items() if x.ndim)
    model = model_of(body, feeds, opset, **constants)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return Case(f"{shapes}: {' '.join(body.split())}", model, feeds)
