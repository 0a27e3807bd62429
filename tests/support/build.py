"""Where the programs under test are."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_START = Path.cwd()  # Tests change the working folder.
_PROGRAM_FOLDERS = ["bin", "examples", "tests/bin"]


def build_folder() -> Path:
    """$CLD_BUILD, else the folder of `./dev build`."""
    return _START / (os.environ.get("CLD_BUILD") or ROOT / "build")


def preloading(library: str) -> dict[str, str]:
    """The variables that put a library of tests/support/faulty in front of a program's own."""
    return {
        "LD_PRELOAD": str(build_folder() / f"lib/lib{library}.so"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }


def is_sanitized() -> bool:
    """Whether the build has AddressSanitizer, whose libraries no plain program can load."""
    return "CLD_SANITIZE:BOOL=ON" in (build_folder() / "CMakeCache.txt").read_text()


def has_shadow_memory() -> bool:
    """AddressSanitizer and ThreadSanitizer map more than any rlimit on memory allows."""
    options = (build_folder() / "CMakeCache.txt").read_text()
    return is_sanitized() or "CLD_SANITIZE_THREADS:BOOL=ON" in options


def find_program(name: str) -> Path:
    """A program of the build or, on a machine that has no build, of the PATH."""
    build = build_folder()
    if (build / "bin").is_dir() or os.environ.get("CLD_BUILD"):
        path = os.pathsep.join(str(build / folder) for folder in _PROGRAM_FOLDERS)
    else:
        path = os.environ.get("PATH", os.defpath)
    found = shutil.which(name, path=path)
    if not found:
        raise FileNotFoundError(f"{name} is in none of {path}")
    return Path(found)
