"""Steps of training beside PyTorch eager. On both sides the batch is on the device, and each step
ends with its loss on the host."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tools.bench.timing import Bench, Figures, Row, await_tuner, median_seconds, take_turns

CHECKED_STEPS = 3
TOLERANCES = {"f32": 1e-3, "f16": 2e-2}  # Of each loss.


@dataclass
class Subject:
    network: str
    checked_network: str  # The same without dropout, since the two sides drop different units.
    images: tuple[int, ...]
    device: str


CNN = Subject("fashion", "fashion_undropped", (64, 1, 28, 28), "cpu")
RESNET = Subject("resnet18", "resnet18", (64, 3, 224, 224), "cuda")


def step_rows(bench: Bench, subject: Subject, kind: str) -> list[Row | Figures]:
    """PyTorch gets the faster of its two layouts."""
    import torch

    from tools.training import twins
    from tools.training.trainee import prepare, train

    random = np.random.default_rng(0)
    x = random.standard_normal((CHECKED_STEPS, *subject.images), np.float32)
    y = random.integers(10, size=x.shape[:2])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # f32 means f32 on both sides.

    def steps_of(network: str, layout: object) -> list[Callable[[], float]]:
        """PyTorch's step for each batch. Also writes the initial weights, for cld to start from."""
        torch.manual_seed(0)
        twin = getattr(twins, network)()
        prepare(bench.folder, twin.weights(), x, y)
        twin.layers.to(subject.device, memory_format=layout)
        step = twin.stepper(kind)
        images = [torch.from_numpy(batch).to(subject.device, memory_format=layout) for batch in x]
        labels = torch.from_numpy(y).to(subject.device)
        return [partial(step, *batch) for batch in zip(images, labels, strict=True)]

    expected = [step() for step in steps_of(subject.checked_network, torch.contiguous_format)]
    losses = train(bench.daemon, subject.checked_network, bench.folder, kind)
    if not np.allclose(losses, expected, rtol=TOLERANCES[kind]):
        sys.exit(f"cld's losses are {losses}, and PyTorch's {expected}")
    await_tuner(bench.daemon)

    ours, *theirs = take_turns(
        lambda: train(bench.daemon, subject.network, bench.folder, kind, bench.seconds)[-1],
        *(
            partial(median_seconds, steps_of(subject.network, layout)[-1], bench.seconds)
            for layout in [torch.contiguous_format, torch.channels_last]
        ),
    )
    rates = Figures("steps/s", cld=1e3 / ours, eager=1e3 / theirs[0], channels_last=1e3 / theirs[1])
    return [Row("PyTorch eager", ours, min(theirs)), rates]
