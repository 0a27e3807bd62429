"""Bidirectional LSTMs and GRUs beside cuDNN, both with their default precision."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx

from support.inference import Array, parse_model
from tools.bench.timing import (
    Bench,
    Row,
    check,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)

STEPS = 500
ONNX_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}  # PyTorch's numbers, in ONNX's order.


def layer_model(op: str, layer: Any, batch: int) -> onnx.ModelProto:
    def weights(name: str) -> Array:
        both = [getattr(layer, f"{name}_l0{end}").detach().numpy() for end in ("", "_reverse")]
        gates = np.split(np.stack(both), len(ONNX_GATES[op]), 1)
        return np.concatenate([gates[gate] for gate in ONNX_GATES[op]], 1)

    size = layer.hidden_size
    reset = ", linear_before_reset = 1" if op == "GRU" else ""
    model = parse_model(f"""g (float[{STEPS}, {batch}, {size}] x) => (float[] y) {{
        y = {op}<direction = "bidirectional", hidden_size = {size}{reset}>(x, w, r, b) }}""")
    biases = np.concatenate([weights("bias_ih"), weights("bias_hh")], 1)
    arrays = {"w": weights("weight_ih"), "r": weights("weight_hh"), "b": biases}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    return model


def graphed(layer: Any, x: Any) -> Callable[[], None]:
    """A CUDA graph spares cuDNN the cost of the launches that it makes in each step."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        layer(x)
        with torch.cuda.graph(graph):
            layer(x)

    def run() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def layer_rows(bench: Bench, op: str, size: int, batch: int) -> Iterator[Row]:
    import torch

    torch.manual_seed(0)
    layer = getattr(torch.nn, op)(size, size, bidirectional=True).eval()
    model, x = bench.folder / "recurrent.onnx", torch.randn(STEPS, batch, size)
    onnx.save(layer_model(op, layer, batch), model)
    feeds = {"x": x.numpy()}
    with torch.no_grad():
        expected = layer(x[:, -1:])[0].numpy().reshape(STEPS, 2, size)
    check(tuned_result(bench.daemon, model, feeds)[:, :, -1], expected, 1e-5)

    layer, x = layer.cuda(), x.cuda()
    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, bench.seconds, "--resident"),
        partial(median_seconds, graphed(layer, x), bench.seconds),
    )
    yield Row("cuDNN, graphed", ours, theirs)


RECURRENT_WORK = {
    f"recurrent: {op} {size} x {batch}": partial(layer_rows, op=op, size=size, batch=batch)
    for op, size, batch in [
        ("LSTM", 256, 1),
        ("LSTM", 256, 64),
        ("LSTM", 64, 1),
        ("LSTM", 1024, 1),
        ("LSTM", 1024, 64),
        ("GRU", 512, 16),
    ]
}
