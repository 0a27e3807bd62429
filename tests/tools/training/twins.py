"""The networks of tests/client/train/trainee.c, in PyTorch."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn, optim
from torch.nn import functional

from support.inference import Array

VOCABULARY, WIDTH = 20, 32


@dataclass
class Twin:
    """`layers` holds the weights, and `forward` gives scores, with the classes last."""

    layers: Any
    forward: Callable[[Any], Any]
    optimizer: Callable[[Any], Any]
    clip_norm: float | None = None

    def weights(self) -> dict[str, Array]:
        state = self.layers.state_dict()
        return {n: x.cpu().numpy().copy() for n, x in state.items() if x.is_floating_point()}

    def stepper(self, kind: str = "f32") -> Callable[[Any, Any], float]:
        """A function that takes one step on a batch, and gives the loss."""
        optimizer = self.optimizer(self.layers.parameters())
        device = next(self.layers.parameters()).device.type
        scaler = torch.amp.GradScaler(device, enabled=kind == "f16")
        narrow = torch.float16 if kind == "f16" else torch.bfloat16

        def step(x: Any, y: Any) -> float:
            optimizer.zero_grad()
            with torch.autocast(device, narrow, enabled=kind != "f32"):
                loss = functional.cross_entropy(self.forward(x).flatten(0, -2), y.flatten())
            scaler.scale(loss).backward()
            if self.clip_norm:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(self.layers.parameters(), self.clip_norm)
            scaler.step(optimizer)
            scaler.update()
            return float(loss.item())

        return step


def chain(optimizer: Callable[[Any], Any], **layers: Any) -> Twin:
    network = nn.Sequential(OrderedDict(layers))
    return Twin(network, network, optimizer)


def mlp() -> Twin:
    return chain(
        partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
        hidden=nn.Linear(20, WIDTH),
        tanh=nn.Tanh(),
        out=nn.Linear(WIDTH, 10),
    )


def cnn() -> Twin:
    return chain(
        partial(optim.SGD, lr=0.05, momentum=0.9),
        conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False),
        norm1=nn.BatchNorm2d(16),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(16, 24, 3, stride=2, padding=1, bias=False),
        norm2=nn.BatchNorm2d(24),
        relu2=nn.ReLU(),
        up=nn.ConvTranspose2d(24, 8, 3, stride=2, padding=1, output_padding=1),
        relu3=nn.ReLU(),
        pool2=nn.AvgPool2d(3, stride=2, padding=1),
        flatten=nn.Flatten(),
        out=nn.Linear(8 * 4 * 4, 10),
    )


def lstm() -> Twin:
    embedding, out = nn.Embedding(VOCABULARY, 16), nn.Linear(WIDTH, VOCABULARY)
    cells = nn.LSTM(16, WIDTH, batch_first=True)
    return Twin(
        nn.ModuleDict({"embedding": embedding, "lstm": cells, "out": out}),
        lambda x: out(cells(embedding(x))[0]),
        partial(optim.Adam, lr=0.02),
        clip_norm=0.25,
    )


def transformer() -> Twin:
    embedding, out = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
    block = nn.TransformerEncoderLayer(
        WIDTH, 4, 4 * WIDTH, dropout=0, activation="gelu", batch_first=True, norm_first=True
    )
    causal = nn.Transformer.generate_square_subsequent_mask
    return Twin(
        nn.ModuleDict({"embedding": embedding, "block": block, "out": out}),
        lambda x: out(block(embedding(x), causal(x.shape[1]))),
        partial(optim.AdamW, lr=0.005, weight_decay=0.1),
    )


def fashion(dropout: float = 0.25) -> Twin:
    return chain(
        partial(optim.Adam, lr=0.001),
        conv1=nn.Conv2d(1, 32, 3, padding=1, bias=False),
        norm1=nn.BatchNorm2d(32),
        relu1=nn.ReLU(inplace=True),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(32, 64, 3, padding=1, bias=False),
        norm2=nn.BatchNorm2d(64),
        relu2=nn.ReLU(inplace=True),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        hidden=nn.Linear(64 * 7 * 7, 128),
        relu3=nn.ReLU(inplace=True),
        dropout=nn.Dropout(dropout),
        out=nn.Linear(128, 10),
    )


def fashion_undropped() -> Twin:
    return fashion(dropout=0)


def resnet18() -> Twin:
    convs, out = nn.ModuleList(), nn.Linear(512, 1000)

    def normed_conv(inputs: int, outputs: int, size: int, stride: int) -> Any:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return convs.append(nn.Sequential(conv, nn.BatchNorm2d(outputs)))[-1]

    stem, blocks, width = normed_conv(3, 64, 7, 2), [], 64
    for stride in [1, 1, 2, 1, 2, 1, 2, 1]:
        inputs, width = width, width * stride
        first, second = normed_conv(inputs, width, 3, stride), normed_conv(width, width, 3, 1)
        shortcut = normed_conv(inputs, width, 1, stride) if stride > 1 else nn.Identity()
        blocks.append((first, second, shortcut))

    def forward(x: Any) -> Any:
        x = functional.max_pool2d(stem(x).relu_(), 3, 2, 1)
        for first, second, shortcut in blocks:
            x = (second(first(x).relu_()) + shortcut(x)).relu_()
        return out(x.mean((2, 3)))

    layers = nn.ModuleDict({"convs": convs, "out": out})
    return Twin(layers, forward, partial(optim.SGD, lr=0.01, momentum=0.9))
