"""These tests also run on drivers that lack f64: see `./dev drivers`."""

import pytest


@pytest.fixture(autouse=True)
def _needs_f64_for_doubles(request):
    parameters = getattr(request.node, "callspec", None)
    if parameters and parameters.params.get("kind") == "double":
        devices = request.getfixturevalue("daemon").cldctl("devices", "--all").stdout
        if "cl_khr_fp64" not in devices:
            pytest.skip("the device has no f64")
