"""Models with random weights. Needs torch, torchvision and transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass
class Subject:
    module: Any
    inputs: Callable[[int], dict[str, Any]]  # For a batch size.
    open_axes: list[int]

    def result(self, inputs: dict[str, Any]) -> Any:
        """The first output, as PyTorch computes it on the CPU."""
        with torch.no_grad():
            y = self.module(**inputs)
        return (y[0] if isinstance(y, tuple) else y).numpy()


def bert() -> Subject:
    import transformers

    def inputs(batch: int) -> dict[str, Any]:
        ids = torch.randint(0, 30522, (batch, 77 if batch == 3 else 128))
        mask = torch.ones_like(ids)
        mask[-1, 50:] = 0
        return {"input_ids": ids, "attention_mask": mask}

    config = transformers.BertConfig(return_dict=False)
    return Subject(transformers.BertModel(config).eval(), inputs, [0, 1])


def resnet() -> Subject:
    import torchvision

    def inputs(batch: int) -> dict[str, Any]:
        return {"x": torch.randn(batch, 3, 224, 224)}

    return Subject(torchvision.models.resnet50().eval(), inputs, [0])


SUBJECTS = {"bert": bert, "resnet": resnet}


def export(subject: Subject, path: Path) -> None:
    example = subject.inputs(2)
    axes = dict.fromkeys(subject.open_axes, torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        subject.module,
        (),
        path,
        kwargs=example,
        dynamic_shapes=dict.fromkeys(example, axes),
        verbose=False,
    )
