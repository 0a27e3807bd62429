"""cld-exec: runs an unchanged Python program with its ONNX Runtime sessions on cld.

It checks that a daemon answers, sets the environment, and replaces itself with the command. The
environment leads every Python below it to startup/sitecustomize.py, and so to `hook`.
"""

import argparse
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from . import get_library_path

STARTUP = Path(__file__).absolute().parent / "startup"

# Exit statuses, as of env(1).
FAILED, CANNOT_RUN, NOT_FOUND = 125, 126, 127


def fail(message: str, status: int = FAILED) -> NoReturn:
    print(f"cld-exec: {message}", file=sys.stderr)
    sys.exit(status)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cld-exec",
        usage="%(prog)s [OPTION...] -- COMMAND...",
        description="Run a Python program, and its children, with their ONNX models on cld.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--priority", choices=["low", "normal", "high"], help="of the jobs (normal)")
    add("--precision", choices=["f32", "f16"], help="for the operands of matrix products (f32)")
    add("--device", metavar="SELECTOR", help="an index, cpu, gpu, a UUID or a part of a name")
    add(
        "--except",
        dest="exceptions",
        metavar="GLOB",
        action="append",
        default=[],
        help="leave to ONNX Runtime the models whose file name or path matches; can be repeated",
    )
    add("command", nargs=argparse.REMAINDER, help="the program, and its arguments")
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("there is no command to run")
    return arguments


def set_environment(arguments: argparse.Namespace) -> None:
    for setting in "priority", "precision", "device":
        if value := getattr(arguments, setting):
            os.environ[f"CLD_{setting.upper()}"] = value
    os.environ["CLD_EXEC_EXCEPT"] = "\n".join(arguments.exceptions)
    folders = [str(STARTUP), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def check_daemon() -> None:
    """Has the provider read its settings and connect, as it will for each session."""
    message = ctypes.create_string_buffer(1024)
    try:
        provider = ctypes.CDLL(get_library_path())
    except OSError as error:
        fail(f"cannot load the execution provider: {error}")
    if provider.cld_provider_check(message, ctypes.c_size_t(len(message))):
        fail(message.value.decode(errors="replace"))


def interpreter_line(program: str, arguments: list[str]) -> list[str]:
    """The words after the #! of a script, or else the command itself."""
    try:
        with Path(program).open("rb") as file:
            line = file.readline(256)
    except OSError:  # A program can be executable and not readable.
        line = b""
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else [program, *arguments]


def isolating_options(arguments: list[str]) -> list[str]:
    """Those of a Python's options that keep it from sitecustomize: -E, -I and -S."""
    found = []
    words = iter(arguments)
    for word in words:
        option = re.fullmatch(r"-(?=\w)([^cmWX]*)([cmWX]?)(.*)", word)  # These four take a value.
        if not option:
            break
        found += [f"-{letter}" for letter in option[1] if letter in "EIS"]
        if option[2] in ("c", "m"):
            break
        if option[2] and not option[3]:
            next(words, None)
    return found


def check_hook(words: list[str]) -> None:
    """Refuses to start a Python that would run its models on the CPU without a word."""
    probe = f"import sys; sys.exit('{__package__}.hook' not in sys.modules)"
    for index, word in enumerate(words):
        if not re.fullmatch(r"python[\d.]*", Path(word).name) or not shutil.which(word):
            continue
        options = isolating_options(words[index + 1 :])
        if options and subprocess.call([word, *options, "-c", probe]):
            fail(
                f"`{word} {' '.join(options)}` skips sitecustomize, so its models would stay on "
                "the CPU: drop the option or, for -E and -I, install onnxruntime-ep-cld there"
            )


def main() -> NoReturn:
    arguments = parse_arguments()
    name, *rest = arguments.command
    set_environment(arguments)
    check_daemon()
    if program := shutil.which(name):
        check_hook(interpreter_line(program, rest))

    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(name, arguments.command)
    except (OSError, ValueError) as error:
        status = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        fail(f"cannot run {name!r}: {getattr(error, 'strerror', error)}", status)
