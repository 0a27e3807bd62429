"""Exports models from PyTorch with random weights, and runs each from four clients at once.

Every client's result is compared with PyTorch's in f32. Needs torch, torchvision and transformers.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from support import Daemon
from support.inference import range_error, run_model
from tools.exported.subjects import SUBJECTS, export

BATCHES = [2, 1, 32, 3]  # One for each client.
CLIENTS = len(BATCHES)
RUNS_EACH = 3
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}  # Of the output's range.


def check(daemon: Daemon, name: str, folder: Path) -> bool:
    subject, path = SUBJECTS[name](), folder / f"{name}.onnx"
    export(subject, path)
    feeds = [subject.inputs(batch) for batch in BATCHES]
    expected = [subject.result(inputs) for inputs in feeds]

    def error_of(client: int, precision: str) -> float:
        arrays = {port: x.numpy() for port, x in feeds[client].items()}
        runs = (run_model(daemon, path, arrays, "--precision", precision) for _ in range(RUNS_EACH))
        errors = [range_error(outputs[0], expected[client]) for outputs in runs]
        return float(torch.tensor(errors).max())  # Unlike max, it keeps a NaN.

    passed = True
    for precision, tolerance in TOLERANCES.items():
        with ThreadPoolExecutor(CLIENTS) as clients:
            errors = list(clients.map(error_of, range(CLIENTS), [precision] * CLIENTS))
        passed &= all(error <= tolerance for error in errors)
        print(f"{name} {precision}: errors of", ", ".join(f"{e:.1e}" for e in errors), flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    parser.add_argument("--keep", type=Path, help="leave the exported models in this folder")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, Daemon(config="interpreter = never") as daemon:
        print(json.loads(daemon.cldctl("devices", "--json").stdout)[0]["name"])
        passed = [check(daemon, name, options.keep or Path(folder)) for name in options.names]
    sys.exit(0 if all(passed) else "some results are out of tolerance")


if __name__ == "__main__":
    main()
