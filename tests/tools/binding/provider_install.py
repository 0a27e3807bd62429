"""Installs the execution provider in new environments, and runs its tests there: from a wheel
beside ONNX Runtime 1.23, and from a git URL beside the newest. The URL gives
the last commit.

It downloads packages, and so has a command of its own: `./dev provider-check`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT

PACKAGE = ROOT / "client" / "onnxruntime"
TESTS = [ROOT / "tests/client/onnxruntime" / f"test_provider_{n}.py" for n in ("placement", "runs")]
PIP = ["-m", "pip", "--disable-pip-version-check", "--quiet"]


def check(folder: Path, source: str, runtime: str) -> None:
    python = folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    packages = [source, runtime, "huggingface_hub", "onnx", "pytest"]
    subprocess.run([python, *PIP, "install", *packages], check=True)
    ask = "import onnxruntime_ep_cld as plugin; print(plugin.get_library_path())"
    library = subprocess.check_output([python, "-c", ask], text=True).strip()
    print(f"{source} with {runtime}", flush=True)
    env = {**os.environ, "CLD_TEST_PROVIDER": library}
    subprocess.run([python, "-m", "pytest", *TESTS], env=env, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, *PIP, "wheel", "--wheel-dir", folder, PACKAGE], check=True)
        (wheel,) = folder.glob("*.whl")
        check(folder / "oldest", str(wheel), "onnxruntime==1.23.*")
        url = f"git+{ROOT.as_uri()}#subdirectory=client/onnxruntime"
        check(folder / "newest", url, "onnxruntime")


if __name__ == "__main__":
    main()
