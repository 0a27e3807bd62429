"""Writes cld/_declarations.py from the public C headers, so that no layout is typed in twice.

Usage: declare.py COMPILER TARGET
"""

import re
import subprocess
import sys
from pathlib import Path

import cffi

HEADERS = Path(__file__).resolve().parents[1] / "include"


def declarations(compiler: str) -> str:
    """The headers after the preprocessor, without what they take from the system's."""
    source = "".join(f'#include "{header}"\n' for header in sorted(HEADERS.glob("*.h")))
    command = [compiler, "-E", "-dD", "-D__attribute__(x)=", "-xc", "-"]
    text = subprocess.check_output(command, input=source, text=True)
    # A line marker says which file the lines after it come from.
    _, *parts = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)
    files = zip(parts[::2], parts[1::2], strict=True)
    ours = "".join(lines for file, lines in files if Path(file).parent == HEADERS)
    # Of macros, cffi understands plain numbers only.
    numbers = re.findall(r"^#define (\w+) \(?(-?\d+u?)\)?$", ours, flags=re.MULTILINE)
    macros = "".join(f"#define {name} {number}\n" for name, number in numbers)
    return macros + re.sub(r"^#.*", "", ours, flags=re.MULTILINE)


def main() -> None:
    compiler, target = sys.argv[1:]
    builder = cffi.FFI()
    builder.cdef(declarations(compiler))
    builder.set_source("cld._declarations", None)
    builder.emit_python_code(target)


if __name__ == "__main__":
    main()
