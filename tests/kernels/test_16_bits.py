"""Products in f16 on GPUs with no tensor cores, and by Intel's and AMD's matrix instructions."""

import hashlib
import json
import re
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import preloading, wait_until
from support.inference import parse_model, range_error, run_model
from support.named import numbers, publish, with_weights

F16 = ("--precision", "f16")
NAME, DRIVER, EXTENSIONS, SUBGROUP_SIZES = 0x102B, 0x102D, 0x1030, 0x4108
UNTUNED = "matmul = native\ninterpreter = never"
XMX = "cl_intel_subgroup_matrix_multiply_accumulate"
AMD = "cl_amd_device_attribute_query"

# Each splice starts with the line before which it goes.
MATRICES = (
    "#define DOWN (BLOCK_HEIGHT / M)\n"
    + Path(__file__).with_name("matrix_instructions.cl").read_text()
)
DOT2 = """#define KERNEL_ATTRIBUTES
#define __builtin_amdgcn_fdot2(a, b, c, clamp) (c + (float)(a).x * (b).x + (float)(a).y * (b).y)
"""
INSTRUCTIONS = {
    "Alchemist": ("intel/xmx.cl", MATRICES),
    "Battlemage": ("intel/xmx.cl", MATRICES),
    "gfx1030": ("amd/dot2.cl", DOT2),
    "gfx1100": ("amd/wmma_rdna3.cl", MATRICES),
    "gfx1200": ("amd/wmma_rdna4.cl", MATRICES),
    "gfx90a": ("amd/mfma.cl", MATRICES),
}


def halves(*shape):
    """Numbers that f16 holds exactly, whose products and sums it could not hold."""
    return np.random.default_rng(shape).uniform(-999, 999, shape).astype("e").astype("f")


def layer(folder, operator, weights):
    model = parse_model(f"layer (float[] x) => (float[] y) {{ y = {operator}(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "layer.onnx")
    return folder / "layer.onnx"


def kernels_of(daemon, path, x):
    shape = f"--shape=x={','.join(map(str, x.shape))}"
    return daemon.cldctl("explain", path, "--plan", "--kernels", shape, *F16).stdout


def check_product(daemon, folder, rows, depth, columns):
    x, w = halves(rows, depth), halves(depth, columns)
    path = layer(folder, "MatMul", w)
    assert range_error(run_model(daemon, path, {"x": x}, *F16)[0], x.astype(float) @ w) <= 3e-6
    return kernels_of(daemon, path, x)


def check_convolution(daemon, folder):
    x, w = halves(2, 12, 19, 17), halves(60, 12, 3, 3)
    path = layer(folder, "Conv<pads=[1, 1, 1, 1], strides=[2, 1]>", w)
    windows = sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    exact = np.einsum("nchwij,fcij->nfhw", windows[:, :, ::2].astype(float), w)
    assert range_error(run_model(daemon, path, {"x": x}, *F16)[0], exact) <= 1e-6
    return kernels_of(daemon, path, x)


def check_kernel(daemon, folder, file):
    """Wide and ragged tiles, windows, and a depth in parts."""
    assert file in check_product(daemon, folder, 300, 43, 301)
    assert file in check_convolution(daemon, folder)
    assert file in check_product(daemon, folder, 20, 17000, 24)
    assert "self-test" not in daemon.log


@pytest.fixture(autouse=True, scope="module")
def _needs_large_groups(gpu_kernels, tmp_path_factory):
    x = halves(20, 8)
    path = layer(tmp_path_factory.mktemp("groups"), "MatMul", halves(8, 8))
    run_model(gpu_kernels, path, {"x": x})
    if "matmul plain" in kernels_of(gpu_kernels, path, x) and "self-test" not in gpu_kernels.log:
        pytest.skip("the driver allows only small work-groups, as Mesa 22 does")


def test_sums_stay_f32(gpu_kernels, tmp_path):
    check_kernel(gpu_kernels, tmp_path, "#define TYPE_b f16")


def test_f16_halves_the_weights(start_daemon, tmp_path):
    """Products of one row and of many share the one copy."""
    w = halves(1024, 2048)
    path = layer(tmp_path, "MatMul", w)
    daemon = start_daemon(config=f"kernels = gpu\n{UNTUNED}")
    daemon.cldctl("load", path, "--name=layer", "--shape=x=1,1024", *F16)
    daemon.cldctl("explain", "--name=layer", "--shape=x=9,1024")
    held = wait_until(
        lambda: (worker := daemon.status()["workers"][0])["plans"] == 2 and worker["memory"]
    )
    assert w.nbytes / 2 <= held < 0.6 * w.nbytes


EMBEDDING = """g (int64[9] ids) => (float[] y) {
    rows = Gather(table, ids)
    normal = LayerNormalization(rows, gain)
    y = MatMul(normal, w)
}"""


def test_f16_halves_a_table_of_embeddings(start_daemon):
    table, w, ids = numbers(1 << 15, 40), numbers(40, 24), np.arange(-4, 5) * 8000
    model = with_weights(EMBEDDING, table=table, gain=np.full(40, 2, "f"), w=w)
    daemon = start_daemon(config=f"kernels = gpu\n{UNTUNED}")
    publish(daemon, "model", model, *F16)
    held = wait_until(
        lambda: (worker := daemon.status()["workers"][0])["plans"] and worker["memory"]
    )
    assert table.nbytes / 2 <= held < 0.6 * table.nbytes
    rows = table[ids] - table[ids].mean(1, keepdims=True)
    exact = 2 * rows / rows.std(1, keepdims=True) @ w
    assert range_error(run_model(daemon, model, {"ids": ids}, *F16)[0], exact) <= 1e-3


def test_a_table_that_goes_into_no_product_keeps_its_digits(gpu_kernels):
    table, ids = 1e6 * numbers(1 << 15, 40), np.arange(9)
    model = with_weights("g (int64[9] ids) => (float[] y) { y = Gather(table, ids) }", table=table)
    np.testing.assert_array_equal(run_model(gpu_kernels, model, {"ids": ids}, *F16)[0], table[ids])


def test_mixed_arithmetic(start_daemon, tmp_path):
    daemon = start_daemon(config=f"kernels = cooperative\n{UNTUNED}")
    check_kernel(daemon, tmp_path, "gpu/mixed_fma.cl")


def disguised(daemon, folder, name, splice):
    """The variables with which a CPU passes for this GPU, with `splice` in its kernels."""
    (device,) = json.loads(daemon.cldctl("devices", "--all", "--json").stdout)
    if "cl_khr_fp16" not in device["extensions"] or "Intel" not in device["platform"]:
        pytest.skip("the emulation is for Intel's runtime: ./dev drivers intel")
    extension = AMD if name.startswith("gfx") else XMX
    answers = {
        NAME: f"{name}\0".encode(),
        DRIVER: f"{hashlib.sha256(splice.encode()).hexdigest()}\0".encode(),  # For the cache.
        EXTENSIONS: f"cl_intel_required_subgroup_size {extension}\0".encode(),
        SUBGROUP_SIZES: struct.pack("N", {"Alchemist": 8, "Battlemage": 16}.get(name, 0)),
    }
    for number, answer in answers.items():
        (folder / f"{device['name'][0]}{number}").write_bytes(answer)
    (folder / "splice.cl").write_text(splice)
    return {**preloading("disguise"), "CLD_DISGUISES": str(folder)}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_an_emulated_instruction(gpu_kernels, start_daemon, tmp_path, name):
    file, splice = INSTRUCTIONS[name]
    env = disguised(gpu_kernels, tmp_path, name, splice)
    check_kernel(start_daemon(env=env, config=f"kernels = cooperative\n{UNTUNED}"), tmp_path, file)


def test_an_instruction_that_is_wrong_is_not_even_timed(gpu_kernels, start_daemon, tmp_path):
    env = disguised(gpu_kernels, tmp_path, "gfx90a", MATRICES.replace("* 4 + n", "+ 4 * n"))
    daemon = start_daemon(env=env, config="kernels = gpu\ninterpreter = never", cache_dir=None)
    assert "amd/mfma.cl" not in check_product(daemon, tmp_path, 256, 256, 256)
    times = wait_until(
        lambda: re.search(r"on matmul tiled 16(: default | could not).*", daemon.log)
    )
    assert '"matmul cooperative" for products fails its self-test' in daemon.log
    assert "64 x 64" in times[0]
    assert "cooperative" not in times[0]
