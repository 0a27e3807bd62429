"""Usage: fetch_headers.py FOLDER

Puts ONNX Runtime's headers, which its wheels lack, into FOLDER/include. They come from conda-forge,
by way of py-rattler, so the machine needs no conda.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, Platform, install

WANTED = "onnxruntime-cpp >=1.23 *cpu*"


async def fetch(folder: Path) -> None:
    platform = Platform("linux-64")  # The headers are the same on every platform.
    found = await Gateway().query(["conda-forge"], [platform], [WANTED], recursive=False)
    records = [record for channel in found for record in channel]
    if not records:
        sys.exit(f"conda-forge has no {WANTED}")
    # The oldest stays the same from day to day, and has all that the provider uses.
    oldest = min(records, key=lambda record: (record.version, -record.build_number))
    with tempfile.TemporaryDirectory() as prefix:
        await install([oldest], prefix, platform=platform, show_progress=False)
        shutil.copytree(Path(prefix) / "include", folder / "include", dirs_exist_ok=True)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
