"""What tests and benchmarks share. Importing the package needs the standard library only."""

import os

from .build import ROOT, build_folder, find_program, preloading
from .daemon import Daemon, DaemonError, wait_until

__all__ = [
    "ROOT",
    "Daemon",
    "DaemonError",
    "build_folder",
    "find_program",
    "preloading",
    "wait_until",
]

# As ./dev does, for pytest by itself: ONNX Runtime would report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# What a client prints must not depend on how long the compiler takes.
os.environ["CLD_PROGRESS"] = "0"
