"""PyTorch's side of the zoo. Each network and batch size has a process of its own."""

import copy
import gc
import logging
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from support.inference import range_error
from tools.bench.timing import median_seconds
from tools.bench.zoo.networks import NETWORKS

Run = Callable[[], Any]


def export(module: Any, inputs: list[Any], folder: Path) -> None:
    feeds = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    np.savez(folder / "feeds.npz", **feeds)
    torch.onnx.export(
        module, tuple(inputs), folder / "model.onnx", input_names=list(feeds), verbose=False
    )


def copied_to_gpu(module: Any, inputs: list[Any], kind: Any) -> tuple[Any, list[Any]]:
    """Copies of a network and its inputs, with images and filters in the channels-last layout."""

    def moved(x: Any) -> Any:
        x = x.to("cuda", kind if x.is_floating_point() else x.dtype)
        return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x

    module = copy.deepcopy(module).to("cuda", kind, memory_format=torch.channels_last)
    return module, [moved(x) for x in inputs]


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def exact_result(module: Any, inputs: list[Any]) -> Any:
    allow_tf32(False)
    module, inputs = copied_to_gpu(module, inputs, torch.float32)
    return module(*inputs).cpu().numpy()


def under_cuda_graph(module: Any, inputs: list[Any]) -> Run:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        module(*inputs)  # cuDNN chooses its kernels.
    with torch.cuda.graph(graph, stream=stream):
        result = module(*inputs)

    def run(_kept: object = (module, inputs)) -> Any:  # The graph reads their memory.
        graph.replay()
        torch.cuda.synchronize()
        return result

    return run


def compiled(module: Any, inputs: list[Any]) -> Run:
    module = torch.compile(module, mode="reduce-overhead", dynamic=False)

    def run() -> Any:
        result = module(*inputs)
        torch.cuda.synchronize()
        return result

    for _ in range(2):  # Compiling, and then recording the CUDA graph.
        run()
    return run


# torch.compile goes first, since it frees the workspace of cuBLAS that an earlier graph would use.
PEERS = {"f16": (compiled, torch.float16), "f32": (under_cuda_graph, torch.float32)}


def serve(parent: Connection, name: str, batch: int, folder: Path) -> None:
    """Leaves model.onnx, feeds.npz and expected.npy in `folder`, and says so.

    Then it sends each peer's error as that peer gets ready. From then on it answers a precision and
    a number of seconds with the time of that peer's run.
    """
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    module, inputs = NETWORKS[name].build(), NETWORKS[name].inputs(batch)
    export(module, inputs, folder)
    expected = exact_result(module, inputs)
    np.save(folder / "expected.npy", expected)
    parent.send(None)

    allow_tf32(True)
    torch.backends.cudnn.benchmark = True
    runs = {}
    for precision, (prepare, kind) in PEERS.items():
        runs[precision] = prepare(*copied_to_gpu(module, inputs, kind))
        error = range_error(runs[precision]().cpu().numpy(), expected)
        torch.cuda.empty_cache()
        parent.send(error)
    del module, expected
    gc.collect()  # Dozens of these processes now wait together.
    while True:
        precision, seconds = parent.recv()
        parent.send(median_seconds(runs[precision], seconds))
