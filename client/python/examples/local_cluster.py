"""Runs a command beside a Ray cluster of two nodes on this machine, each with its own daemon.

Usage: local_cluster.py COMMAND [ARGUMENT...]

`cld` must be on the PATH. The cluster stays on loopback, and reports nothing to anyone.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import cld

NODES = 2
PROCESSORS_PER_NODE = 2


@contextlib.contextmanager
def daemon(socket: Path) -> Iterator[int]:
    """Runs a daemon, and gives its process id once it serves."""
    with subprocess.Popen(["cld", "--socket", socket]) as process:
        try:
            while True:
                with contextlib.suppress(cld.DisconnectedError):
                    cld.Client(socket)
                    break
                if process.poll() is not None:
                    sys.exit("cld did not start")
                time.sleep(0.1)
            yield process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def cluster() -> Iterator[dict[Path, int]]:
    """Gives each daemon's socket and process id. Meanwhile, new processes find the cluster."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cld-", dir="/tmp")))
        sockets = [folder / f"{node}.sock" for node in range(NODES)]
        daemons = {socket: stack.enter_context(daemon(socket)) for socket in sockets}

        # Unless it finds this file in its home, Ray asks the clouds' metadata addresses where it
        # is, even with usage statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",  # For Arrow's file systems.
            "RAY_TMPDIR": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # Or Ray reports that reporting is off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means loopback only.
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        from ray.cluster_utils import Cluster  # Ray reads its settings as it is imported.

        nodes = Cluster()
        stack.callback(nodes.shutdown)
        for socket in sockets:
            os.environ["CLD_SOCKET"] = str(socket)  # A node's workers inherit it.
            nodes.add_node(num_cpus=PROCESSORS_PER_NODE, include_dashboard=False)
        os.environ["RAY_ADDRESS"] = nodes.address
        yield daemons


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with cluster() as daemons:
        print("The daemons are processes", *daemons.values(), file=sys.stderr)
        return subprocess.call(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
