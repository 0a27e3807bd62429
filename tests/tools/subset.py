"""Builds and runs some of the tests, for `./dev test WHAT...` and `./dev test --quick`."""

import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, build_folder

TESTS = ROOT / "tests"
QUICK_LIST = TESTS / "quick.txt"

# The names of a file's tests.
TEST_NAMES = {
    ".py": re.compile(r"^def (test_\w+)", re.MULTILINE),
    ".c": re.compile(r"\b(?:TEST|cmocka_unit_test)\((\w+)\)"),
}

# The ninja targets that a test in Python may use.
TARGETS_FOR_PYTHON = ["client/all", "daemon/all", "test_helpers"]


class NoMatchError(Exception):
    pass


@dataclass(frozen=True)
class Choice:
    """A file of tests, or one test of a Python file. A C program always runs whole."""

    file: Path
    test: str = ""

    @property
    def is_unit_test(self) -> bool:
        return self.file.suffix == ".c" and not self.file.name.startswith("test_client_")

    @property
    def pytest_id(self) -> str:
        if self.file.suffix == ".c":
            return f"{TESTS}/client/test_c_clients.py::test_c_client[{self.file.stem}]"
        return f"{self.file}::{self.test}" if self.test else str(self.file)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for suffix in TEST_NAMES for path in folder.rglob(f"test_*{suffix}"))


def tests_in(file: Path) -> list[str]:
    return TEST_NAMES[file.suffix].findall(file.read_text())


def by_path(what: str) -> list[Choice]:
    """A path or a file's name below tests/, or a folder of sources that tests/ mirrors."""
    name, _, test = what.partition("::")
    paths = [Path(name).resolve(), ROOT / name, TESTS / name.removeprefix("daemon/")]
    paths += [file for file in files_in(TESTS) if file.name == name]
    if name.startswith("daemon/") and (ROOT / name).exists():  # Its tests may be a level up.
        paths += [TESTS / folder for folder in Path(name).relative_to("daemon").parents[:-1]]
    for path in paths:
        files = [file for file in files_in(TESTS) if file.is_relative_to(path)]
        if test:
            files = [file for file in files if test.partition("[")[0] in tests_in(file)]
        if files:
            return [Choice(file, test) for file in files]
    return []


def by_name(word: str) -> Iterable[Choice]:
    for file in files_in(TESTS):
        if word in file.name:
            yield Choice(file)
        else:
            yield from (Choice(file, test) for test in tests_in(file) if word in test)


def choose(what: str) -> list[Choice]:
    choices = by_path(what) or list(by_name(what))
    if not choices:
        raise NoMatchError(
            f'"{what}" is no folder or file of tests, and no part of the name of a file or a test'
        )
    return choices


def quick_choices() -> list[Choice]:
    lines = (line.partition("#")[0].strip() for line in QUICK_LIST.read_text().splitlines())
    units = [choice for choice in map(Choice, files_in(TESTS)) if choice.is_unit_test]
    return units + [choice for line in lines if line for choice in choose(line)]


def run(choices: list[Choice], pytest_options: list[str]) -> bool:
    units = sorted({choice.file.stem for choice in choices if choice.is_unit_test})
    ids = list(dict.fromkeys(choice.pytest_id for choice in choices if not choice.is_unit_test))
    build = str(build_folder())
    targets = units + (TARGETS_FOR_PYTHON if ids else [])
    if subprocess.run(["ninja", "-C", build, *targets], stdout=sys.stderr).returncode:
        return False

    commands = []
    if units:
        options = ["--output-on-failure", "--parallel", str(len(os.sched_getaffinity(0)))]
        commands.append(["ctest", "--test-dir", build, *options, "-R", f"^({'|'.join(units)})$"])
    if ids:
        several_files = len({id.partition("::")[0] for id in ids}) > 1
        options = ["--numprocesses=auto", "--maxprocesses=4"] if several_files else []
        commands.append([sys.executable, "-m", "pytest", *options, *ids, *pytest_options])
    statuses = [subprocess.run(command, cwd=ROOT).returncode for command in commands]
    return not any(statuses)


def main(arguments: list[str]) -> None:
    is_quick = arguments[:1] == ["--quick"]
    arguments = arguments[is_quick:]
    words = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    try:
        choices = quick_choices() if is_quick else []
        choices += [choice for word in words for choice in choose(word)]
    except NoMatchError as error:
        sys.exit(f"dev: {error}")
    sys.exit(not run(choices, arguments[len(words) :]))


if __name__ == "__main__":
    main(sys.argv[1:])
