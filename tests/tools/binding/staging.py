"""The Python package as a wheel would lay it out, but over the sources and libraries at hand."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from support import ROOT, build_folder

PACKAGE = ROOT / "client" / "python"


@cache
def stage() -> Path:
    """Lets this process import `cld`. Returns the folder to put on other processes' PYTHONPATH."""
    folder = Path(tempfile.mkdtemp(prefix="cld-python-"))
    owner = os.getpid()
    atexit.register(lambda: shutil.rmtree(folder) if os.getpid() == owner else None)
    package = folder / "cld"
    shutil.copytree(PACKAGE / "src" / "cld", package, copy_function=os.symlink)
    (package / "lib").symlink_to(build_folder() / "lib")
    command = [sys.executable, PACKAGE / "declare.py", "cc", package / "_declarations.py"]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, str(folder))
    return folder
