"""What tests and benchmarks share. Importing the package needs the standard library only."""

from .build import ROOT, build_folder, find_program
from .daemon import Daemon, DaemonError, wait_until

__all__ = ["ROOT", "Daemon", "DaemonError", "build_folder", "find_program", "wait_until"]
