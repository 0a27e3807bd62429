"""Measures cld beside its peers, in one run. docs/results.md gives the method."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

# These variables would hold OpenBLAS to kernels for an older processor.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

from support import Daemon
from tools.bench import (
    lengths,
    neighbours,
    new_sizes,
    on_cpu,
    on_gpu,
    portable,
    provider,
    python_workers,
    quantized,
    sharing,
    steps,
)
from tools.bench.attention import attention_rows
from tools.bench.basics import launch_rows, matmul_rows, planning_rows, round_trip_rows
from tools.bench.llm import rows as llm
from tools.bench.llm.on_cpu import smollm_rows
from tools.bench.recurrent import RECURRENT_WORK
from tools.bench.timing import Bench, Figures, Row
from tools.bench.zoo.rows import zoo_rows

Work = dict[str, Callable[[Bench], Iterable[Row | Figures]]]

CPU_WORK: Work = {
    "matmul f32 1024": partial(matmul_rows, peer="OpenBLAS", kind="f32", size=1024),
    "matmul f32 1024 by CLBlast": partial(
        matmul_rows, peer="OpenBLAS", kind="f32", size=1024, kernel="clblast"
    ),
    "MiniLM f32 1 x 32": partial(on_cpu.minilm_rows, batch=1, length=32),
    "MiniLM f32 8 x 128": partial(on_cpu.minilm_rows, batch=8, length=128),
    "ResNet-50 f32 batch 1": on_cpu.resnet_rows,
    "detector f32 640 x 640": on_cpu.detector_rows,
    "Silero f32, one chunk": on_cpu.silero_rows,
    "LLM: SmolLM2": smollm_rows,
    **quantized.CPU_WORK,
    "training CNN f32 batch 64": partial(steps.step_rows, subject=steps.CNN, kind="f32"),
    "planning 30,000 nodes": partial(planning_rows, layers=10000),
    "new length: 9 GRUs": partial(lengths.length_rows, make_model=lengths.recurrent_layers),
    "new length: a Scan": partial(lengths.length_rows, make_model=lengths.scanned_layer),
    "Python: eight workers": python_workers.worker_figures,
}

GPU_WORK: Work = {
    "matmul f16 4096": partial(matmul_rows, peer="cuBLAS", kind="f16", size=4096),
    "matmul f16 8192": partial(matmul_rows, peer="cuBLAS", kind="f16", size=8192),
    "matmul f32 4096": partial(matmul_rows, peer="cuBLAS", kind="f32", size=4096),
    "matmul f32 4096 by CLBlast": partial(
        matmul_rows, peer="cuBLAS", kind="f32", size=4096, kernel="clblast"
    ),
    "attention": attention_rows,
    "zoo": zoo_rows,
    **quantized.GPU_WORK,
    **RECURRENT_WORK,
    "portable f16: ResNet-50": partial(portable.precision_figures, subject=portable.RESNET),
    "portable f16: BERT-base": partial(portable.precision_figures, subject=portable.BERT),
    "GPT-2 f16, one token": on_gpu.generation_rows,
    "LLM: 1B f16": llm.f16_rows,
    "LLM: 8B Q4_K_M": llm.q4_rows,
    "LLM: PyTorch's 8B f16": llm.torch_camera_figures,
    "training ResNet-18 f32 64": partial(steps.step_rows, subject=steps.RESNET, kind="f32"),
    "training ResNet-18 f16 64": partial(steps.step_rows, subject=steps.RESNET, kind="f16"),
    "sharing: ResNet-50 crowd": sharing.crowd_figures,
    "sharing: mixed lengths": sharing.padding_figures,
}

NEW_SIZE_WORK: Work = {
    "new size: MiniLM": partial(new_sizes.size_figures, subject=new_sizes.minilm),
    "new size: OCR detector": partial(new_sizes.size_figures, subject=new_sizes.detector),
    "new size: OCR recogniser": partial(new_sizes.size_figures, subject=new_sizes.recogniser),
    "new size: Piper": partial(new_sizes.size_figures, subject=new_sizes.piper),
}

SHARING_WORK: Work = {
    "sharing: priority": sharing.priority_figures,
    "sharing: beside": neighbours.neighbour_figures,
    "sharing: weights 1 and 3": sharing.weight_figures,
    "sharing: a new process": sharing.newcomer_figures,
    "sharing: 1,000 clients": sharing.multitude_figures,
}


def line(work: str, row: Row | Figures) -> str:
    if isinstance(row, Figures):
        values = ", ".join(f"{key} {value:.5g}" for key, value in row.values.items())
        return f"{work:28}{row.subject}: {values}".removesuffix(": ")

    def figure(ms: float) -> str:
        return f"{ms:9.3f} ms" + (
            f" {row.flops / ms / 1e6:7.0f} GFLOP/s" if row.flops else " " * 16
        )

    ratio = row.peer_ms / row.cld_ms
    times = f"{figure(row.cld_ms)}  {row.peer:15}{figure(row.peer_ms)}"
    errors = "  error {:.1e}, the peer's {:.1e}".format(*row.errors) if row.errors else ""
    return f"{row.subject or work:28}{times}{ratio:7.2f}{errors}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("only", nargs="*", help="only rows whose name has one of these texts")
    parser.add_argument("--seconds", type=float, default=1.0, help="per side and round")
    parser.add_argument("--cache-dir", type=Path, help="keep compiled kernels here")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--networks", nargs="+", default=[], help="only these of the zoo's")
    parser.add_argument(
        "--patience", type=float, default=Bench.patience, help="seconds for the zoo to get ready"
    )
    options = parser.parse_args()

    with Daemon(cache_dir=options.cache_dir) as daemon, tempfile.TemporaryDirectory() as folder:
        device = json.loads(daemon.cldctl("devices", "--json").stdout)[0]
        work = GPU_WORK if device["kind"] == "gpu" else CPU_WORK
        work = {**work, "1 KiB round trip": partial(round_trip_rows, device=device["name"])}
        work |= NEW_SIZE_WORK
        work["1 KiB own kernel"] = launch_rows
        work |= {"Python: a small job": python_workers.overhead_figures, **SHARING_WORK}
        work["ONNX Runtime: overhead"] = provider.overhead_figures
        names = [name for name in work if any(part in name for part in options.only or [""])]
        if not names:
            parser.error(f"no row matches; there are: {'; '.join(work)}")
        print(f"{device['name']}, driver {device['driver']}")
        print(f"{'work':28}{'cld':>12}{'':18}{'peer':43}{'speed':>7}")
        bench = Bench(daemon, Path(folder), options.seconds, options.networks, options.patience)
        rows = []
        for name in names:
            for row in work[name](bench):
                print(line(name, row), flush=True)
                rows.append({"work": name, **vars(row)})
    if options.json:
        options.json.write_text(json.dumps({"device": device["name"], "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
