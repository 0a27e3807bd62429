"""What ONNX's own cases leave out: old opsets, other types, edges, and bad attributes."""

import subprocess

import numpy as np
import pytest
from nodes import Node, assert_like_onnx_runtime, f32, floats, ints, name_of
from onnx import TensorProto

from support import ROOT, find_program
from support.inference import BFLOAT16, RefusedError, assert_agrees

INF, NAN = np.inf, np.nan
LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max

X = floats(2, 3, 4)
EXTREMES = f32(-INF, -100, -20, -1e-6, 0, 1e-6, 20, 100, NAN)

LIKE_ONNX_RUNTIME = [
    # Old opsets
    Node("Clip", 7, X, min=-0.5, max=0.25),
    Node("Softmax", 11, X),
    Node("Hardmax", 11, X, axis=1),
    Node("Slice", 9, X, starts=[1, -3], ends=[9, -1], axes=[1, 2]),
    Node("Split", 11, X, axis=-1, split=[1, 0, 3], outputs=3),
    Node("Squeeze", 11, floats(1, 3, 1)),
    Node("Pad", 7, X, pads=[0, 1, -1, 0, 0, 2], value=1.5),
    Node("TopK", 9, X, k=2, outputs=2),
    Node("ReduceLogSumExp", 11, X * 100, axes=[0, -1], keepdims=0),
    Node("BatchNormalization", 7, X, *[abs(floats(3, 4)) + i for i in range(4)], spatial=0),
    # Other types
    Node("Mod", 13, ints(7, -7, 7, -7, 6), ints(3, 3, -3, -3, -3)),
    Node("Pow", 15, ints(3, -2, -1, 1, 0, 7), ints(20, 5, 101, -4, 0, -1)),
    Node("Pow", 15, X, [-2]),
    Node("ReduceMean", 18, np.array([2**30, 2**30, 2**30, -5], np.int32)),
    Node("ReduceSum", 13, np.full(5000, 0.25, np.float16)),
    Node("LayerNormalization", 17, floats(2, 9, dtype=np.float64) + 1e4, np.ones(9)),
    Node("Sign", 13, np.array([0, 1, 200], np.uint8)),
    # Empty tensors and scalars
    Node("MatMul", 13, floats(2, 0), floats(0, 3)),
    Node("Softmax", 13, floats(0, 3)),
    Node("Concat", 13, floats(2, 0, 4), X, axis=1),
    Node("Tile", 13, X, [2, 0, 1]),
    Node("NonZero", 13, np.zeros((2, 3), np.float32)),
    Node("Range", 11, np.int64(5), np.int64(2), np.int64(1)),
    Node("ReduceMax", 18, np.float32(3)),
    # Edges
    Node("Softplus", 22, EXTREMES),
    Node("Elu", 22, EXTREMES),
    Node("Slice", 13, X, [-1, 0], [LOWEST, HIGHEST], [2, 1], [-2, HIGHEST]),
    Node("Pad", 19, floats(2, 5), [0, -1, 1, 3], mode="reflect"),
    Node("Pad", 19, floats(3), [7, 5], mode="wrap"),
    Node("TopK", 11, f32(2, 1, 2, 1, 2), [4], largest=0, outputs=2),
    Node("GatherND", 13, X, ints([[-1], [0]], [[1], [1]]), batch_dims=1),
    Node(
        "ScatterElements", 18, X, ints([[-1, 0], [-1, 1]]), floats(1, 2, 2), axis=1, reduction="add"
    ),
    Node(
        "Unique", 11, ints([1, 2, 3], [1, 2, 0], [0, 9, 9], [1, 2, 3]), axis=0, sorted=0, outputs=4
    ),
    Node(
        "Det",
        11,
        np.stack(
            [floats(4, 4), np.eye(4, dtype=np.float32)[[1, 0, 2, 3]], np.zeros((4, 4), np.float32)]
        ),
    ),
    Node("Einsum", 12, floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation="...ij,...jk"),
    Node("Einsum", 12, floats(3, 3, 2), floats(2, 4), floats(4, 3), equation="iij, jK, Kl -> li"),
]


@pytest.mark.parametrize("node", LIKE_ONNX_RUNTIME, ids=name_of)
def test_agrees_with_onnx_runtime(daemon, node):
    assert_like_onnx_runtime(daemon, node.model, node.inputs)


BITS = np.arange(1 << 16, dtype=np.uint16)
HALVES = BITS.view(np.float16)
SLOPES = f32(0.1, 0.2, 0.3)
SIGNED, SHIFTS = np.int8([[-128], [-3], [65]]), np.int8([-1, 0, 1, 7, 8, 100])

# Cases that ONNX Runtime lacks, or for which it follows no rule.
LIKE_NUMPY = [
    (Node("Sub", 6, X, SLOPES, broadcast=1, axis=1), X - SLOPES[:, None]),
    (Node("PRelu", 6, X, SLOPES), np.where(X < 0, X * SLOPES[:, None], X)),
    (Node("Reshape", 1, X, shape=[0, -1]), X.reshape(2, 12)),
    (Node("Dropout", 6, X, is_test=1), X),
    (Node("CumSum", 14, np.ones(600, BFLOAT16), [0]), np.arange(1, 601).astype(BFLOAT16)),
    (Node("Pad", 19, SLOPES, [6, 5], mode="reflect"), np.pad(SLOPES, (6, 5), "reflect")),
    (Node("Unique", 11, f32(NAN, 1, NAN, -0.0, 0)), f32(0, 1, NAN)),
    (Node("Swish", 24, X, alpha=1.5), X / (1 + np.exp(-1.5 * X))),
    (Node("BitCast", 26, BITS, to=TensorProto.FLOAT16), HALVES),
    # Opset 28
    (Node("SwiGLU", 28, X, X + 1, alpha=1.5), X / (1 + np.exp(-1.5 * X)) * (X + 1)),
    (
        Node("SpaceToDepth", 28, X.reshape(1, 3, 2, 4), blocksize=2, mode="CRD"),
        X.reshape(3, 2, 2, 2).transpose(0, 1, 3, 2).reshape(1, 12, 1, 2),
    ),
    (Node("BitShift", 28, SIGNED, SHIFTS, direction="LEFT"), SIGNED << SHIFTS),
    (Node("BitShift", 28, SIGNED, SHIFTS, direction="RIGHT"), SIGNED >> SHIFTS),
    (Node("BitShift", 28, [-9, -9, 9, 9], [1, 64, -1, 2], direction="RIGHT"), ints(-5, -1, 0, 2)),
    (Node("Celu", 28, SLOPES.astype(np.float16) - 1), np.expm1(SLOPES - 1).astype(np.float16)),
]


@pytest.mark.parametrize(("node", "expected"), LIKE_NUMPY, ids=name_of)
def test_agrees_with_numpy(daemon, node, expected):
    assert_agrees(node.run(daemon)[0], expected)


def test_mod_of_floats_has_the_sign_of_the_divisor(daemon):
    values = f32(-INF, -6, -2.5, -0.0, 0, 2.5, 3, INF, NAN)
    [actual] = Node("Mod", 28, values[:, None], values).run(daemon)
    with np.errstate(invalid="ignore"):
        expected = np.mod(values[:, None], values)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=["f16", "bf16"])
def test_bit_cast_gives_the_bits_of_every_short_float(daemon, dtype):
    with np.errstate(invalid="ignore"):
        bits = BITS[~np.isnan(BITS.view(dtype))]
    [actual] = Node("BitCast", 26, bits.view(dtype), to=TensorProto.UINT16).run(daemon)
    np.testing.assert_array_equal(actual, bits)


DRAWS = 100_000


def assert_occurs(events, probability):
    """The events' frequency must be within six standard errors of the probability."""
    assert abs(events.mean() - probability) <= 6 * np.sqrt(probability * (1 - probability) / DRAWS)


NORMAL = [
    Node("RandomNormal", 22, shape=[DRAWS], mean=3.0, scale=2.0, seed=1.0),
    Node("RandomNormalLike", 22, np.zeros(DRAWS), mean=3.0, scale=2.0, seed=2.0),
]


@pytest.mark.parametrize("node", NORMAL, ids=name_of)
def test_normal_numbers_have_their_distribution(daemon, node):
    [x] = node.run(daemon)
    for deviations, probability in [(-2, 0.02275), (0, 0.5), (1, 0.84134)]:
        assert_occurs(x < 3 + 2 * deviations, probability)
    assert_occurs((x < 3) & (np.roll(x, 1) < 3), 0.25)


def test_multinomial_follows_its_log_probabilities(daemon):
    logs = f32([1, -INF, 1 + np.log(3)])
    [classes] = Node("Multinomial", 22, logs, sample_size=DRAWS, seed=1.0).run(daemon)
    for index, probability in enumerate([0.25, 0, 0.75]):
        assert_occurs(classes == index, probability)


def test_only_a_seed_repeats_the_numbers(daemon):
    def repeats(**seed):
        node = Node("RandomUniform", 22, shape=[100], **seed)
        return np.array_equal(node.run(daemon), node.run(daemon))

    assert repeats(seed=7.0)
    assert not repeats()


REFUSED = [
    (Node("Add", 14, X, floats(5)), "do not broadcast"),
    (Node("Cast", 21, X, to=TensorProto.STRING), "not supported"),
    (Node("Concat", 13, X, X), '"axis" is missing'),
    (Node("ConstantOfShape", 20, [1 << 40, 1 << 40]), "too large"),
    (Node("DepthToSpace", 13, floats(1, 4, 2, 2), blocksize=0), "parts of 0"),
    (Node("Einsum", 12, X, equation="i..jk"), "not a term"),
    (Node("Einsum", 12, X, equation="ijk->iz"), "must occur in an input"),
    (Node("Gather", 13, X, ints(0, 2)), "index 2 is out of range"),
    (Node("GatherND", 13, X, ints([0, 0, 0, 0])), "do not fit"),
    (Node("GroupNormalization", 21, X, SLOPES, SLOPES, num_groups=0), "does not divide"),
    (Node("LRN", 13, X, size=0), "must be positive"),
    (Node("Pad", 19, SLOPES, [HIGHEST, HIGHEST], mode="edge"), "too large"),
    (Node("Pad", 19, SLOPES, [1, 1], mode="mirror"), "not one of"),
    (Node("Range", 11, np.float32(0), np.float32(1), np.float32(0)), "delta is 0"),
    (Node("Relu", 14, X, alpha=0.5), '"alpha" is not known'),
    (Node("Reshape", 14, X, [-1, 5]), "cannot be reshaped"),
    (Node("Reshape", 14, floats(0, 3), [0, -1], allowzero=1), "no meaning"),
    (Node("Slice", 13, X, [0], [1], [0], [0]), "a step is 0"),
    (Node("Softmax", 13, X, axis=3), "axis 3 is out of range"),
    (Node("Split", 13, X, [1, 1], axis=2, outputs=2), "add up to 2"),
    (Node("Tile", 13, X, [1, -1, 1]), "negative"),
    (Node("TopK", 11, X, [5], outputs=2), "k is 5"),
    (Node("Transpose", 13, X, perm=[0, 1, 1]), "named twice"),
]


@pytest.mark.parametrize(("node", "reason"), REFUSED, ids=name_of)
def test_is_refused_with_its_reason(daemon, node, reason):
    with pytest.raises(RefusedError, match=reason):
        node.run(daemon)


def test_the_list_of_operators_is_current():
    listing = subprocess.check_output([find_program("list_operators")], text=True)
    page = ROOT / "docs/reference/operators.md"
    assert page.read_text() == listing, "the page says how to renew it"
