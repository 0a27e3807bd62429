"""A warm job makes almost no allocations, in the provider, libcld, the server or the worker."""

import subprocess
import sys
from pathlib import Path

import pytest
from provider_sessions import NAME  # noqa: F401  Skips the file in a sanitized build.

from support import preloading, wait_until
from support.daemon import PATIENCE

RUNS = 1000  # The work by the clock can take over 100 allocations, however few the runs.
CLIENT = """
import os, sys, types
import numpy as np
from provider_sessions import on_cld

folder, socket, size, runs = sys.argv[1:]
graph = "g (float[N] a, float[N] b) => (float[N] y, float[N] z) { y = Add(a, b)  z = Sub(a, b) }"
session = on_cld(types.SimpleNamespace(socket=socket), graph)
x = np.ones(int(size), np.float32)
switch = os.open(f"{folder}/counting", os.O_WRONLY)
for counting in [b"0", b"1"]:
    os.pwrite(switch, counting, 0)
    for _ in range(int(runs)):
        assert session.run(None, {"a": x, "b": x})[0][-1] == 2
os.pwrite(switch, b"0", 0)
print(os.getpid())
"""


@pytest.mark.parametrize("size", [100, 50_000], ids=["in the frame", "in shared memory"])
def test_a_warm_job_hardly_allocates(start_daemon, tmp_path, size):
    (tmp_path / "counting").write_text("0")
    env = {**preloading("allocations"), "CLD_ALLOCATIONS": str(tmp_path)}
    daemon = start_daemon(env=env, config="interpreter = never\nmatmul = native")
    worker = wait_until(lambda: daemon.status()["workers"][0]["pid"])
    client = subprocess.run(
        [sys.executable, "-c", CLIENT, tmp_path, daemon.socket, str(size), str(RUNS)],
        env={**daemon.env, "PYTHONPATH": ":".join([str(Path(__file__).parent), *sys.path])},
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )

    def per_run(pid):
        """Rounded, since the daemon also does some work by the clock."""
        file = tmp_path / str(pid)
        return round(file.stat().st_size / RUNS) if file.exists() else 0

    assert per_run(int(client.stdout)) == 2  # The provider's list of inputs, and the cld_job.
    assert (per_run(daemon.pid), per_run(worker)) == (0, 0)
