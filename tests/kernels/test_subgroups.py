"""Reductions by the shuffles of OpenCL's extensions, which some of `./dev drivers` have."""

import numpy as np
import pytest

from support.inference import parse_model, run_model

ROWS = """rows (float[] x, int64[] n) => (float[] largest, int64[] total) {
    last = Constant<value_ints=[1]>()
    largest = ReduceMax(x, last)
    total = ReduceSum(n, last)
}"""


@pytest.mark.parametrize("length", [12, 1000])
def test_subgroups_combine_rows(gpu_kernels, tmp_path, length):
    extensions = gpu_kernels.cldctl("devices", "--all").stdout.split()
    if not {"cl_intel_subgroups", "cl_khr_subgroup_shuffle"} & set(extensions):
        pytest.skip("the device has no shuffles")
    generator = np.random.default_rng(0)
    x = generator.normal(size=(5, length)).astype(np.float32)
    n = generator.integers(-(2**50), 2**50, x.shape)
    x[3, 9] = np.nan
    path = tmp_path / "rows.onnx"
    path.write_bytes(parse_model(ROWS).SerializeToString())
    largest, total = run_model(gpu_kernels, path, {"x": x, "n": n})
    np.testing.assert_array_equal(largest, x.max(1, keepdims=True))
    np.testing.assert_array_equal(total, n.sum(1, keepdims=True))
    shapes = [f"--shape={port}=5,{length}" for port in "xn"]
    assert "gpu/subgroups.cl" in gpu_kernels.cldctl("explain", path, "--kernels", *shapes).stdout
