"""Installs the package in new environments, from a wheel and from a git URL, and runs MiniLM from
eight forked workers of each against an installed daemon. The URL gives the last commit.

It downloads packages, and so has a command of its own: `./dev python-check`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT, Daemon, build_folder
from tools.binding.crowd import crowd
from tools.binding.staging import PACKAGE


def run(*command: str | Path, **env: str) -> None:
    subprocess.run(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL, check=True)


def install_daemon(folder: Path) -> Path:
    """Returns the prefix. Only the program `cld` is kept, so that clients can find no library."""
    run("cmake", "--install", build_folder(), DESTDIR=str(folder))
    (daemon,) = folder.glob("**/bin/cld")
    for path in list(folder.rglob("*")):
        if path != daemon and not path.is_dir():
            path.unlink()
    return daemon.parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev python-check", description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="for the new environments")
    parser.add_argument("--cache-dir", type=Path, help="keep compiled kernels here")
    options = parser.parse_args()
    for name in "PYTHONPATH", "LD_LIBRARY_PATH":
        os.environ.pop(name, None)
    pip = ["-m", "pip", "--disable-pip-version-check"]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CLD_BUILD"] = str(install_daemon(folder / "root"))
        run(sys.executable, *pip, "wheel", "--no-deps", "--wheel-dir", folder, PACKAGE)
        (wheel,) = folder.glob("*.whl")
        sources = {"wheel": str(wheel), "git": f"git+{ROOT.as_uri()}#subdirectory=client/python"}
        with Daemon(cache_dir=options.cache_dir) as daemon:
            for kind, source in sources.items():
                python = folder / kind / "bin" / "python"
                run(options.python, "-m", "venv", folder / kind)
                run(python, *pip, "install", source)
                with crowd(python, "cld", daemon.env) as workers:
                    count = len(workers.first_results)
                    print(f"{kind}: {count} workers are within {workers.error:.1e} of ONNX Runtime")


if __name__ == "__main__":
    main()
