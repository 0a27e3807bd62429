"""Runs tests/client/train/trainee.c."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from support import Daemon
from support.inference import Array


def prepare(folder: Path, weights: Mapping[str, Array] | None, x: Array, y: Array) -> None:
    """The first axis of x and y counts the steps."""
    if weights is not None:
        counters = {name: np.zeros((), np.int64) for name in ["cld.seed", "cld.steps"]}
        save_file({**weights, **counters}, folder / "start.safetensors")
    shapes = [" ".join(map(str, batches.shape)) + "\n" for batches in (x, y)]
    (folder / "batches.txt").write_text("".join(shapes))
    x.tofile(folder / "x.bin")
    y.tofile(folder / "y.bin")


def train(daemon: Daemon, network: str, folder: Path, kind: str, *seconds: float) -> list[float]:
    """The loss of each step and then, given `seconds`, the median time of one."""
    return list(map(float, daemon.run("trainee", network, folder, kind, *seconds).stdout.split()))
