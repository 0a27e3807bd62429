"""Trains four networks in cld and in PyTorch, from the same weights on the same batches."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from support import Daemon
from support.inference import Array
from tools.training import twins
from tools.training.trainee import prepare, train

STEPS, BATCH, TOLERANCE = 20, 16, 1e-3
NETWORKS = ["mlp", "cnn", "lstm", "transformer"]


def batches_for(network: str) -> tuple[Array, Array]:
    """Tasks that can be learnt, so that the losses show whether the steps are right."""
    random = np.random.default_rng(0)
    if network in ("lstm", "transformer"):
        x = random.integers(twins.VOCABULARY, size=(STEPS, BATCH, 12))
        return x, np.where(x % 2, x, np.roll(x, 1, axis=2))
    shape = (20,) if network == "mlp" else (3, 16, 16)
    y = random.integers(10, size=(STEPS, BATCH))
    images = random.normal(size=(10, *shape))[y] + random.normal(size=(STEPS, BATCH, *shape))
    return images.astype(np.float32), y


def compare(daemon: Daemon, network: str) -> bool:
    torch.manual_seed(0)
    twin, (x, y) = getattr(twins, network)(), batches_for(network)
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), twin.weights(), x, y)
        ours = train(daemon, network, Path(folder), "f32")
    theirs = list(map(twin.stepper(), torch.from_numpy(x), torch.from_numpy(y)))
    difference = float(np.abs(np.subtract(ours, theirs)).max())
    print(f"{network:12}loss {theirs[0]:.4f} to {theirs[-1]:.4f}, off by {difference:.1e} at most")
    return difference <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev training", description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"some of: {', '.join(NETWORKS)}")
    parser.add_argument("--kernels", choices=["gpu"], help="use the portable GPU kernels")
    parser.add_argument("--cache-dir", type=Path, help="keep compiled kernels here")
    options = parser.parse_args()
    if not set(options.networks) <= set(NETWORKS):
        parser.error(f"the networks are: {', '.join(NETWORKS)}")
    config = options.kernels and f"kernels = {options.kernels}\nmatmul = native"
    with Daemon(config=config, cache_dir=options.cache_dir) as daemon:
        agreed = [compare(daemon, network) for network in options.networks or NETWORKS]
    if not all(agreed):
        sys.exit(f"a loss differs from PyTorch's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
