"""`cldctl kernel`, and the examples that bring kernels."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from support import ROOT

SAXPY = """#include "inner/factor.h"
kernel void saxpy(global const float *x, global float *y, float2 a, global int *signs) {
    size_t i = get_global_id(0);
    y[i] += FACTOR * a.y * x[i] + SHIFT;
    signs[i] = y[i] > 0; // größer
    if (i == 1) printf("groups of %d\\n", (int)get_local_size(0));
}
"""


@pytest.fixture
def kernel(daemon, tmp_path, monkeypatch):
    """Runs `cldctl kernel` on a source, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(source, *words, check=True):
        Path("k.cl").write_bytes(source if isinstance(source, bytes) else source.encode())
        return daemon.cldctl("kernel", "k.cl", *words, check=check)

    return run


@pytest.mark.parametrize(
    "source",
    [
        SAXPY.encode(),
        SAXPY.replace("\n", "\r\n").encode("utf-8-sig"),
        SAXPY.strip().encode("latin-1"),
    ],
    ids=["clean", "windows", "latin-1"],
)
def test_a_kernel_runs_from_the_shell(kernel, source):
    Path("inner").mkdir()
    Path("inner/factor.h").write_text('#pragma once\n#include "ten.h"\n#define FACTOR TEN')
    Path("inner/ten.h").write_text(
        "#ifdef HAVE_cl_khr_byte_addressable_store\n#define TEN 10\n#endif"
    )
    np.save("x.npy", np.float32([1, 2, -3, 4]))
    np.save("y.npy", np.float32([1, 1, 1, 1]))
    result = kernel(
        source,
        *(
            "saxpy",
            "-D",
            "SHIFT=(1 + 1)",
            "--header",
            "inner/factor.h",
            "--header",
            "./inner/ten.h",
        ),
        *("--global=2", "--local=2", "--offset=1", "--build-options=-cl-mad-enable"),
        *(
            f"--arg={word}"
            for word in ["in:x.npy", "inout:y.npy", "f32:0,1.5", "out:s.npy:i32:2,2"]
        ),
    )
    assert result.stdout == "groups of 2\n"
    assert np.load("y.npy").tolist() == [1, 33, -42, 1]
    assert np.load("s.npy").tolist() == [[0, 1], [0, 0]]


def test_with_no_kernel_named_all_are_listed(kernel):
    listing = kernel("kernel void f(global int *x, local int *l, uint n) { *x = *l + n; }").stdout
    assert listing.startswith("f(global int* x, local int* l, uint n)\n   groups of up to ")


ONE = "kernel void f(global float *x, char c) { *x = c; }"


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("kernel void f() {\n    oops;\n}", "", "k.cl:2:5: use of undeclared identifier 'oops'"),
        (
            "kernel void f(global half *x) { *x = *x + *x; }",
            "",
            "cl_khr_fp16, which {device} lacks",
        ),
        ("int f(void) { return 1; }", "", "the source has no kernel"),
        (ONE.encode("utf-16"), "", "save it as UTF-8"),
        (ONE, "--header absent.h", "cannot read absent.h"),
        (ONE, "f", "give its name and --global"),
        (ONE, "f --global 1x2", "whole numbers"),
        (ONE, "f --global 1,1 --local 1", "as many numbers"),
        (ONE, "f --global 1 --arg inout:x.npy --arg i8:128", "not 1 to 16 numbers of i8"),
        (ONE, "f --global 1 --arg inout:x.npy --arg i32:1", "char c, needs a value of that type"),
        (ONE, "f --global 1 --arg x.npy", "--arg takes in:"),
        (ONE, "f --global 1 --arg out:x.npy --arg i8:1", "out:FILE.npy:TYPE:SHAPE"),
        (ONE, "f --global 1 --arg in:absent.npy --arg i8:1", "cannot read absent.npy"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(daemon, kernel, source, words, message):
    np.save("x.npy", np.float32([5]))
    result = kernel(source, *words.split(), check=False)
    assert result.returncode != 0
    device = json.loads(daemon.cldctl("devices", "--json").stdout)[0]["name"]
    # NVIDIA's compiler puts "error" after the file and line, and PoCL's before them.
    assert message.format(device=device) in result.stderr.replace(": error: ", ": ")
    assert np.load("x.npy").tolist() == [5]


# The examples


def read_png(path):
    """Decodes a PNG file of 8-bit RGBA, whichever filters its rows use."""
    data = Path(path).read_bytes()
    width, height = struct.unpack(">II", data[16:24])
    rows = np.frombuffer(zlib.decompressobj().decompress(data[data.index(b"IDAT") + 4 :]), np.uint8)
    rows = rows.reshape(height, -1).astype(int)
    filters, deltas = rows[:, :1], rows[:, 1:].reshape(height, width, 4)
    image = np.zeros((height + 1, width + 1, 4), int)
    for diagonal in range(height + width - 1):  # A diagonal's pixels are independent.
        y = np.arange(max(0, diagonal - width + 1), min(height, diagonal + 1))
        x = diagonal - y
        near = np.stack([image[y + 1, x], image[y, x + 1], image[y, x]])
        paeth = np.choose(abs(near[0] + near[1] - near[2] - near).argmin(0), near)
        guess = np.choose(filters[y], [0, near[0], near[1], (near[0] + near[1]) // 2, paeth])
        image[y + 1, x + 1] = (deltas[y, x] + guess) % 256
    return image[1:, 1:]


def test_vector_addition_is_short_and_right(daemon):
    assert daemon.run("vector-add").stdout == "11 22 33 44\n"
    assert len((ROOT / "client/examples/vector-add/main.c").read_text().splitlines()) <= 25


def test_matrix_times_vector(daemon):
    i = np.arange(1000)
    y = " ".join(map(str, np.outer([1, 2, 3, 4], i % 5) @ (i % 3)))
    assert daemon.run("matrix-vector").stdout == f"kernel: {y}\ngemv: {y}\n"


def assert_the_glider_has_moved(daemon):
    board = np.array([list(row) for row in daemon.run("life").stdout.split()]) == "#"
    expected = np.zeros((8, 16), bool)
    expected[4:7, 4:7] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert (board == expected).all()


def test_life(daemon):
    assert_the_glider_has_moved(daemon)


def test_life_under_oclgrind(start_daemon, tmp_path):
    (library,) = Path("/usr/lib").glob("**/oclgrind/liboclgrind-rt-icd.so")
    (tmp_path / "oclgrind.icd").write_text(str(library))
    daemon = start_daemon(env={"OCL_ICD_VENDORS": str(tmp_path)})
    assert "Oclgrind" in daemon.cldctl("devices").stdout
    assert_the_glider_has_moved(daemon)

    (source := tmp_path / "k.cl").write_text(
        "kernel void f(global int *x) { x[get_global_id(0)] = 1; }"
    )
    call = ["kernel", source, "f", f"--arg=out:{tmp_path}/x.npy:i32:256"]
    assert daemon.cldctl(*call, "--global=256").stdout == ""
    assert "Invalid write of size 4" in daemon.cldctl(*call, "--global=257").stdout


def test_the_mandelbrot_set_and_its_blur(daemon, tmp_path):
    daemon.run("mandelbrot", tmp_path / "sharp.png")
    sharp = read_png(tmp_path / "sharp.png")
    size = np.float32(2) / 640
    cy, cx = (
        np.mgrid[:640, :960].astype(np.float32) * size + np.float32([-1, -2.125])[:, None, None]
    )
    x, y, steps, inside = 0 * cx, 0 * cy, np.zeros(cx.shape, int), np.ones(cx.shape, bool)
    with np.errstate(all="ignore"):
        for _ in range(200):
            inside &= x * x + y * y <= 4
            steps += inside
            x, y = x * x - y * y + cx, 2 * x * y + cy
    assert (sharp == np.minimum(steps[..., None] % 200 * [4, 7, 16, 0] + [0, 0, 0, 255], 255)).all()

    daemon.run("blur", tmp_path / "sharp.png", tmp_path / "soft.png")
    padded = np.pad(sharp, [(2, 2), (2, 2), (0, 0)], "edge")
    mean = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1)).mean((-1, -2))
    assert (read_png(tmp_path / "soft.png") == mean.round()).all()
