"""Runs the kernels' tests, in both families, and MiniLM on other OpenCL drivers, and builds the
kernels with the vendors' compilers for GPUs."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from support import ROOT
from tools.drivers.gpu_compilers import GPUS, builds_cleanly
from tools.drivers.install import DRIVERS, FOLDER, install

TESTS = [
    "tests/kernels",
    "tests/worker/test_minilm.py::test_agrees_with_onnx_runtime[3-50]",
    "tests/worker/test_minilm.py::test_agrees_on_the_gpu_kernels",
]


def passes(name: str, cases: Path | None) -> bool:
    if name in GPUS:
        return builds_cleanly(name)
    print(f"Testing on {name}", flush=True)
    cache = FOLDER / f"{name}-cache"
    env = os.environ | install(name) | {"CLD_TEST_CACHE": str(cache)}
    wanted = "not oclgrind"  # That test brings its own driver.
    if name.startswith("mesa"):
        # Its own family of kernels is the GPU's, and its jobs are too slow to be batched.
        wanted += " and not [daemon and not jobs_batch"
    commands = [["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "-k", wanted, *TESTS]]
    if cases:
        conformance = "tests/tools/conformance/conformance.py"
        commands.append([conformance, str(cases.resolve()), f"--cache-dir={cache}"])
    statuses = [subprocess.call([sys.executable, *words], env=env, cwd=ROOT) for words in commands]
    return not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev drivers", description=__doc__)
    names = [*DRIVERS, *GPUS]
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--cases", type=Path, help="also run the ONNX cases in this folder")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"there is no driver {unknown[0]}; choose from {', '.join(names)}")
    if failed := [name for name in options.names if not passes(name, options.cases)]:
        sys.exit(f"tests fail on {', '.join(failed)}")


if __name__ == "__main__":
    main()
