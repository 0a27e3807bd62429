"""These tests also run on drivers that lack f64: see `./dev drivers`."""

import re

import pytest

from support.named import with_file


@pytest.fixture(autouse=True)
def _needs_f64_for_doubles(request):
    parameters = getattr(request.node, "callspec", None)
    if parameters and parameters.params.get("kind") == "double":
        devices = request.getfixturevalue("daemon").cldctl("devices", "--all").stdout
        if "cl_khr_fp64" not in devices:
            pytest.skip("the device has no f64")


@pytest.fixture
def needs_large_groups(gpu_kernels):
    """Skips a test of a plan's templates where kernels are limited to 32 work-items, as on Mesa 22.
    Only a kernel that has been built tells that limit."""
    model = "g (float[4096] x) => (float[4096] y) { y = Neg(x) }"
    with_file(gpu_kernels, "profile", model)
    if re.search(r"\d+ x 32 ", with_file(gpu_kernels, "explain", model, "--plan").stdout):
        pytest.skip("the driver allows only small work-groups")


@pytest.fixture
def nvidia(daemon):
    if "cl_nv_" not in daemon.cldctl("devices", "--all").stdout:
        pytest.skip("the device is not NVIDIA's")
    yield daemon
    assert "fails its self-test" not in daemon.log
