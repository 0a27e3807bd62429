"""The rows that every device has: matrix products, and the round trip of a small job."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

from support.inference import Array, parse_model
from tools.bench.timing import (
    MANY_ROUNDS,
    Bench,
    Row,
    Timer,
    check,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)


def openblas(a: Array, b: Array) -> Callable[[], object]:
    return partial(np.matmul, a, b, out=np.empty_like(a))


def cublas(a: Array, b: Array) -> Callable[[], object]:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    left, right = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    product = torch.empty_like(left)

    def run() -> None:
        torch.matmul(left, right, out=product)
        torch.cuda.synchronize()

    return run


LIBRARIES = {"OpenBLAS": openblas, "cuBLAS": cublas}


def matmul_rows(bench: Bench, peer: str, kind: str, size: int, kernel: str = "auto") -> list[Row]:
    """Both operands are resident tensors that are given at run time, so any packing is timed."""
    dtype, name, tolerance = (
        (np.float16, "float16", 1e-3) if kind == "f16" else (np.float32, "float", 1e-5)
    )
    matrix = f"{name}[{size}, {size}]"
    model = bench.folder / "matmul.onnx"
    onnx.save(
        parse_model(f"g ({matrix} a, {matrix} b) => ({matrix} c) {{ c = MatMul(a, b) }}"), model
    )
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(dtype)
    feeds, flags, some = {"a": a, "b": b}, ["--matmul", kernel], slice(None, None, 61)
    product = tuned_result(bench.daemon, model, feeds, *flags)
    check(product[some], a[some].astype(np.float64) @ b.astype(np.float64), tolerance)
    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, bench.seconds, "--resident", *flags),
        partial(median_seconds, LIBRARIES[peer](a, b), bench.seconds),
    )
    return [Row(peer, ours, theirs, flops=2.0 * size**3)]


def round_trip_rows(bench: Bench, device: str) -> list[Row]:
    model = bench.folder / "small.onnx"
    onnx.save(parse_model("g (float[256] x) => (float[256] y) { y = Add(x, x) }"), model)
    feeds = {"x": np.arange(256, dtype=np.float32)}
    check(tuned_result(bench.daemon, model, feeds), 2 * feeds["x"], 0)
    seconds = bench.seconds / 4
    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, seconds),
        lambda: float(bench.daemon.run("bare_round_trip", device, seconds).stdout),
        count=MANY_ROUNDS,
    )
    return [Row("relay + OpenCL", ours, theirs)]


def launch_rows(bench: Bench) -> list[Row]:
    """A client's own kernel beside a graph job that does the same."""
    times = [1e3 * float(word) for word in bench.daemon.run("launches").stdout.split()]
    return [Row("graph, on host", times[0], times[1]), Row("graph, tensors", times[2], times[3])]


def planning_rows(bench: Bench, layers: int) -> list[Row]:
    """Loading and planning a chain of layers, beside ten times the time of one a tenth as long."""

    def timer(count: int, repeats: int) -> Timer:
        layer = "p{0} = MatMul(x{0}, w)  s{0} = Add(p{0}, x{0})  x{1} = Softmax(s{0})"
        nodes = "\n".join(layer.format(n, n + 1) for n in range(count))
        model = bench.folder / f"chain{count}.onnx"
        ports = f"(float[8, 64] x0, float[64, 64] w) => (float[8, 64] x{count})"
        onnx.save(parse_model(f"chain {ports} {{ {nodes} }}"), model)
        plan = partial(bench.daemon.cldctl, "explain", model, "--plan")
        return lambda: repeats * median_seconds(plan, 0)

    return [Row("10 x a tenth", *take_turns(timer(layers, 1), timer(layers // 10, 10)))]
