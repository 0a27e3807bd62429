"""Fixtures for tests against a real daemon."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import Daemon, build_folder
from support.models import fetch_minilm
from support.wire import Connection

POCL_ICD = Path("/etc/OpenCL/vendors/pocl.icd")
# Which kernel a test of the shared daemons exercises must not depend on what is compiled so far.
INTERPRETER = f"interpreter = {os.environ.get('CLD_TEST_INTERPRETER', 'never')}"
# A template that fails its self-test gives way to another, and so would fail no test.
WRONG_TEMPLATE = "fails its self-test, and is not used: the device gives"


@pytest.fixture(scope="session")
def kernel_cache():
    """One cache folder for every daemon that does not test the cache, since compiling is slow."""
    return Path(os.environ.get("CLD_TEST_CACHE") or build_folder() / "test-cache")


@pytest.fixture
def untuned_cache(kernel_cache, request):
    """A cache folder for one test. Of its earlier runs it keeps the compiled kernels, and drops the
    tiny entries, which are the tuner's choices and the passes of self-tests."""
    folder = kernel_cache / "untuned" / request.node.name
    for entry in folder.glob("programs/*"):
        if entry.stat().st_size < 100:
            entry.unlink()
    return folder


@pytest.fixture(scope="session", autouse=True)
def _pocl_only(tmp_path_factory):
    """Tests see PoCL alone, unless $OCL_ICD_VENDORS chooses other drivers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CLD_DEVICE", raising=False)
        if "OCL_ICD_VENDORS" not in os.environ and POCL_ICD.exists():
            vendors = tmp_path_factory.mktemp("vendors")
            (vendors / POCL_ICD.name).symlink_to(POCL_ICD)
            patch.setenv("OCL_ICD_VENDORS", str(vendors))
        yield


@pytest.fixture(scope="session")
def daemon(kernel_cache):
    """The daemon that tests share. Leave its workers alone: a death among them fails the run."""
    with Daemon(cache_dir=kernel_cache, config=INTERPRETER) as shared:
        yield shared
    assert "another starts" not in shared.log, shared.log
    # kernels/cpu/declarations.cl must declare every built-in function that a CPU's kernels call.
    assert "needs the driver's header" not in shared.log, shared.log
    assert WRONG_TEMPLATE not in shared.log, shared.log


@pytest.fixture(scope="session")
def needs_pocl(daemon):
    """Skips a test on any other driver."""
    with Connection(daemon.socket) as client:
        if "Portable Computing Language" not in client.welcome.devices[0].platform:
            pytest.skip("the device is not PoCL's")


@pytest.fixture(scope="session")
def needs_a_disk(kernel_cache):
    """Skips a test if a daemon would write no weights to the cache folder."""
    kernel_cache.mkdir(parents=True, exist_ok=True)
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", kernel_cache], text=True).strip()
    disk = shutil.disk_usage(kernel_cache)
    if kind in ("tmpfs", "ramfs") or disk.free < disk.total / 9:
        pytest.skip("the cache folder is in memory, or nearly full")


@pytest.fixture
def start_daemon(kernel_cache):
    """Starts daemons for one test, with the arguments of Daemon. `cache_dir=None` starts cold."""
    with contextlib.ExitStack() as daemons:
        yield lambda **options: daemons.enter_context(
            Daemon(**{"cache_dir": kernel_cache, **options})
        )


@pytest.fixture(scope="session")
def minilm():
    """The path of MiniLM's model.onnx. vocab.txt and tokenizer.json are in `minilm.parents[1]`."""
    return fetch_minilm() / "onnx" / "model.onnx"


@pytest.fixture(scope="session")
def gpu_kernels(kernel_cache):
    """A daemon that runs the portable GPU kernels, or the family in $CLD_TEST_KERNELS."""
    config = f"kernels = {os.environ.get('CLD_TEST_KERNELS', 'gpu')}\nmatmul = native"
    with Daemon(cache_dir=kernel_cache, config=f"{config}\n{INTERPRETER}") as shared:
        yield shared
    assert WRONG_TEMPLATE not in shared.log, shared.log


@pytest.fixture(params=["daemon", "gpu_kernels"])
def any_kernels(request):
    """The device's own family of kernels, and then the portable GPU one."""
    return request.getfixturevalue(request.param)
