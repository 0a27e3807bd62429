"""Checks that programs which follow the manual of the last release work with today's tree.

The release comes from git's history. Its own tests of its own manual and examples are then run
over several mixtures of its parts and today's. Arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, build_folder

RELEASE = "dce8262"

# Tests in the release's tests/integration.
C_MANUAL = ["test_manual_c.py"]
PYTHON_MANUAL = ["test_python_manual.py"]
PROTOCOL_MANUAL = ["test_protocol_page.py"]
EXAMPLE_PROGRAMS = [
    "test_demo.py::test_hello",
    "test_demo.py::test_scores_are_those_of_onnx_runtime",
    "test_model_examples.py::test_photos_of_any_size",
    "test_model_examples.py::test_the_text_is_that_of_onnx_runtime",
    "test_own_kernels.py::test_life",
    "test_own_kernels.py::test_matrix_times_vector",
    "test_own_kernels.py::test_the_mandelbrot_set_and_its_blur",
    "test_own_kernels.py::test_vector_addition_is_short_and_right",
    "test_training.py::test_an_lstm_learns_a_text_that_needs_memory",
    "test_training.py::test_stopping_and_resuming_gives_the_same_weights",
    "test_training.py::test_xor_is_learnt",
]


@dataclass(frozen=True)
class Tree:
    source: Path
    build: Path


@dataclass(frozen=True)
class Mixture:
    """The daemon is always today's."""

    title: str
    built_with: Tree
    """The origin of the headers, the Python package, and the libraries that programs link with."""
    run_with: Tree
    """The origin of the shared libraries that programs load."""
    tests: Sequence[str]


def build_release(folder: Path) -> Tree:
    """Builds the release's libraries and example programs."""
    release = Tree(folder / "source", folder / "build")
    if not (release.build / "build.ninja").exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], stdout=subprocess.PIPE)
        if archive.returncode:
            sys.exit(f"git's history lacks release {RELEASE}: try `git fetch --unshallow`")
        release.source.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", release.source], input=archive.stdout, check=True)
        configure = ["cmake", "-S", str(release.source), "-B", str(release.build), "-G", "Ninja"]
        subprocess.run([*configure, "--log-level=WARNING"], stdout=sys.stderr, check=True)
    subprocess.run(["ninja", "-C", release.build, "client/all"], stdout=sys.stderr, check=True)
    return release


def assemble(folder: Path, release: Tree, today: Tree, mixture: Mixture) -> None:
    """Lays out a checkout and its build, as the release's tests expect to find them."""
    # Copied, since the tests find the checkout by the real path of their own files.
    shutil.copytree(release.source / "tests", folder / "tests")
    (folder / "build").mkdir()
    for name in "README.md", "docs", "proto", "pyproject.toml", "scripts":
        (folder / name).symlink_to(release.source / name)
    (folder / "client").symlink_to(mixture.built_with.source / "client")
    for name in "CMakeCache.txt", "examples", "lib":
        (folder / "build" / name).symlink_to(mixture.built_with.build / name)
    (folder / "build/bin").symlink_to(today.build / "bin")


def check_libraries(folder: Path, env: dict[str, str], expected: Path) -> None:
    """A linker that writes RPATH for RUNPATH would have programs ignore $LD_LIBRARY_PATH."""
    listing = subprocess.check_output(["ldd", folder / "build/examples/hello"], env=env, text=True)
    if f"{expected}/libcld.so.0" not in listing:
        sys.exit(f"programs do not load the libraries of {expected}:\n{listing}")


def passes(release: Tree, today: Tree, mixture: Mixture, arguments: Sequence[str]) -> bool:
    print(f"\n{mixture.title}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="cld-release-") as name:
        folder, libraries = Path(name), mixture.run_with.build / "lib"
        assemble(folder, release, today, mixture)
        env = os.environ | {
            "CLD_BUILD": str(folder / "build"),
            "CLD_TEST_CACHE": os.environ.get("CLD_TEST_CACHE") or str(ROOT / "build/test-cache"),
            "LD_LIBRARY_PATH": str(libraries),
            "PYTHONPATH": str(folder / "tests"),
        }
        check_libraries(folder, env, libraries)
        tests = [f"tests/integration/{test}" for test in mixture.tests]
        command = [sys.executable, "-m", "pytest", "--durations=1", *tests, *arguments]
        return subprocess.run(command, cwd=folder, env=env).returncode == 0


def main() -> None:
    today = Tree(ROOT, build_folder())
    release = build_release(ROOT / "build" / f"release-{RELEASE}")
    mixtures = [
        Mixture(
            "The released manual's examples, with today's headers, libraries and Python package",
            built_with=today,
            run_with=today,
            tests=C_MANUAL + PYTHON_MANUAL,
        ),
        Mixture(
            "Binaries of the release, with today's shared libraries",
            built_with=release,
            run_with=today,
            tests=C_MANUAL + EXAMPLE_PROGRAMS,
        ),
        Mixture(
            "Binaries, libraries, Python package and schema of the release, with today's daemon",
            built_with=release,
            run_with=release,
            tests=C_MANUAL + EXAMPLE_PROGRAMS + PYTHON_MANUAL + PROTOCOL_MANUAL,
        ),
    ]
    failed = [m.title for m in mixtures if not passes(release, today, m, sys.argv[1:])]
    if failed:
        sys.exit("\n".join(f"FAILED: {title}" for title in failed))


if __name__ == "__main__":
    main()
