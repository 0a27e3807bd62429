"""Measures cld beside its peers, in one run. Results are checked before their times count.

cld is timed from a client, through the socket, one job at a time. The two sides take turns for
several rounds, and each figure is the median of its rounds' medians.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

# These would hold OpenBLAS to kernels for an older processor.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np

from support import Daemon

ROUNDS = 3
SETTLE_SECONDS = 0.3  # OpenBLAS and ONNX Runtime keep their threads spinning after a call.

Timer = Callable[[], float]


@dataclass
class Row:
    work: str
    peer: str
    cld_ms: float
    peer_ms: float
    flops: float = 0.0

    def __str__(self) -> str:
        def figure(ms: float) -> str:
            rate = f" {self.flops / ms / 1e6:9.0f} GFLOP/s" if self.flops else " " * 18
            return f"{ms:9.3f} ms{rate}"

        ratio = self.peer_ms / self.cld_ms
        return (
            f"{self.work:28}{figure(self.cld_ms)}  {self.peer:13}{figure(self.peer_ms)}{ratio:7.2f}"
        )


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < ROUNDS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(ours: Timer, theirs: Timer) -> tuple[float, float]:
    rounds = []
    for _ in range(ROUNDS):
        rounds.append((ours(), theirs()))
        time.sleep(SETTLE_SECONDS)
    return (
        1e3 * statistics.median(first for first, _ in rounds),
        1e3 * statistics.median(second for _, second in rounds),
    )


def check(actual: Any, expected: Any, tolerance: float) -> None:
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        sys.exit(f"cld's result is off by {error:.1e} of its range")


def cublas(a: Any, b: Any) -> Callable[[], object]:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    left, right = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    product = torch.empty_like(left)

    def run() -> None:
        torch.matmul(left, right, out=product)
        torch.cuda.synchronize()

    return run


def matmul_row(daemon: Daemon, size: int, kind: str, kernel: str, options: Any) -> Row:
    dtype = np.float16 if kind == "f16" else np.float32
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(dtype)
    peer = cublas(a, b) if options.gpu else partial(np.matmul, a, b, out=np.empty_like(a))
    rows = slice(None, None, 61)
    expected = a[rows].astype(np.float64) @ b.astype(np.float64)
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name) / f"{letter}.bin" for letter in "abc"]
        a.tofile(files[0])
        b.tofile(files[1])

        def ours() -> float:
            seconds = daemon.run("matmul", size, kind, kernel, options.seconds, *files).stdout
            product = np.fromfile(files[2], dtype).reshape(size, size)
            check(product[rows], expected, 1e-3 if kind == "f16" else 1e-5)
            return float(seconds)

        times = take_turns(ours, partial(median_seconds, peer, options.seconds))
    peer_name = "cuBLAS" if options.gpu else "OpenBLAS"
    return Row(f"matmul {kind} {size} {kernel}", peer_name, *times, flops=2.0 * size**3)


def minilm_row(daemon: Daemon, batch: int, length: int, seconds: float) -> Row:
    import onnxruntime

    from support.models import fetch_minilm

    model = fetch_minilm() / "onnx" / "model.onnx"
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    with tempfile.TemporaryDirectory() as name:
        inputs = []
        for port, array in feeds.items():
            np.save(f"{name}/{port}.npy", array)
            inputs += ["--input", f"{port}={name}/{port}.npy"]
        daemon.cldctl("run", model, *inputs, "--output", f"last_hidden_state={name}/out.npy")
        check(np.load(f"{name}/out.npy"), session.run(None, feeds)[0], 1e-4)

        def ours() -> float:
            report = daemon.cldctl("bench", model, *inputs, "--seconds", seconds, "--json").stdout
            return float(json.loads(report)["p50_ms"]) / 1e3

        times = take_turns(
            ours, partial(median_seconds, partial(session.run, None, feeds), seconds)
        )
    return Row(f"MiniLM f32 {batch} x {length}", "ONNX Runtime", *times)


def measure(daemon: Daemon, options: Any) -> Iterator[Row]:
    if options.gpu:
        products = [(4096, "f16", "native"), (8192, "f16", "native")]
        products += [(4096, "f32", "native"), (4096, "f32", "clblast")]
    else:
        products = [(1024, "f32", "native"), (1024, "f32", "clblast")]
    for size, kind, kernel in products:
        if options.only in f"matmul {kind} {size} {kernel}":
            yield matmul_row(daemon, size, kind, kernel, options)
    for batch, length in [] if options.gpu else [(1, 32), (8, 128)]:
        if options.only in f"MiniLM f32 {batch} x {length}":
            yield minilm_row(daemon, batch, length, options.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="only rows whose name has this text")
    parser.add_argument("--seconds", type=float, default=1.0, help="per side and round")
    parser.add_argument("--cache-dir", type=Path, help="keep compiled kernels here")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()

    with Daemon(cache_dir=options.cache_dir) as daemon:
        devices = json.loads(daemon.cldctl("devices", "--json").stdout)
        device = devices[0]
        options.gpu = device["kind"] == "gpu"
        print(f"{device['name']}, driver {device['driver']}")
        print(f"{'work':28}{'cld':>12}{'':20}{'peer':43}{'speed':>7}")
        rows = []
        for row in measure(daemon, options):
            print(row, flush=True)
            rows.append(asdict(row))
    if options.json:
        options.json.write_text(json.dumps({"device": device["name"], "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
