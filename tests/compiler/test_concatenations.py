"""Concatenations, rolls, resizing and group norms: their values, and how few launches they take."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from support.inference import parse_model, range_error, run_model

CONSTANTS = """<int64[1] zero = {0}, int64[1] two = {2}, int64[1] end = {99}, int64[1] down = {2},
                int64[1] across = {3}, float[4] twice = {1, 1, 2, 2}>"""
WEIGHTS = {"w": (16, 16, 1, 1), "w16": (8, 16, 3, 3), "w24": (8, 24, 3, 3), "w32": (8, 32, 3, 3),
           "w8": (8, 8, 3, 3), "last": (8, 40, 1, 1)}  # fmt: skip
SAME = "<pads=[1, 1, 1, 1]>"

# From the result `a` of one convolution to `y`, with the launches that this takes.
CASES = {
    "densely connected": (
        f"""r = Relu(a)  b = Conv{SAME}(r, w16)
            ab = Concat<axis=1>(a, b)  s = Relu(ab)  c = Conv{SAME}(s, w24)
            abc = Concat<axis=1>(a, b, c)  d = Conv{SAME}(abc, w32)
            abcd = Concat<axis=1>(a, b, c, d)  y = Conv(abcd, last)""",
        6,
    ),
    "split and joined": (
        f"""p, q = Split<axis=1, num_outputs=2>(a)
            b = Conv{SAME}(q, w8)  r = Add(b, q)  c = Conv{SAME}(r, w8)  s = Add(c, r)
            d = Conv{SAME}(s, w8)  all = Concat<axis=1>(p, q, r, s, d)  y = Conv(all, last)""",
        4,
    ),
    "a piece twice": (
        f"b = Conv{SAME}(a, w16)  all = Concat<axis=1>(a, b, a)  y = Conv(all, last)",
        3,
    ),
    "rolled both ways": (
        """top = Slice(a, zero, two, down)  bottom = Slice(a, two, end, down)
           b = Concat<axis=2>(bottom, top)
           left = Slice(b, zero, two, across)  right = Slice(b, two, end, across)
           c = Concat<axis=3>(right, left)  y = Conv(c, w)""",
        2,
    ),
    "normalised in groups": (
        """rows = Constant<value_ints=[0, 2, -1]>()  shape = Shape(a)
           scale = Constant<value_floats=[2.0, -3.0]>()
           b = Reshape(a, rows)  c = InstanceNormalization(b, scale, scale)  d = Reshape(c, shape)
           r = Relu(d)  e = Conv<pads=[1, 1, 1, 1]>(r, w16)  y = Conv(e, w8)""",
        3,
    ),
    "resized": ('b = Resize<mode="nearest">(a, , twice)  y = Conv(b, w)', 2),
}


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def model_of(body):
    model = parse_model(f"""g (float[2, 6, 7, 16] x) => (float[] y) {CONSTANTS} {{
        image = Transpose<perm=[0, 3, 1, 2]>(x)  a = Conv(image, w)  {body} }}""")
    for name, shape in WEIGHTS.items():
        if f"{name})" in body or name == "w":
            model.graph.initializer.append(onnx.numpy_helper.from_array(numbers(*shape), name))
    return model


@pytest.mark.parametrize("name", CASES)
def test_values(any_kernels, name):
    model, feeds = model_of(CASES[name][0]), {"x": numbers(2, 6, 7, 16)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert range_error(run_model(any_kernels, model, feeds)[0], expected) <= 1e-6


@pytest.mark.parametrize("name", CASES)
def test_launches(daemon, tmp_path, name):
    body, launches = CASES[name]
    onnx.save(model_of(body), tmp_path / "model.onnx")
    events = json.loads(daemon.cldctl("profile", tmp_path / "model.onnx", "--json").stdout)
    assert len(events["traceEvents"]) == 1 + launches
