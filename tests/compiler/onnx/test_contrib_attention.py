"""ONNX Runtime's own forms of attention, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from nodes import assert_rounds_alike, constant, contrib, floats, ints, name_of, quantized

from support.inference import RefusedError


def i32(*values):
    return np.array(values, np.int32)


def distinct(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


# 2 sequences of 5 tokens, and 4 heads of 16 features.
QUERIES, KEYS, VALUES = (distinct(seed, 2, 5, 64) for seed in range(3))
WEIGHTS, BIAS = floats(64, 192) / 8, floats(192)
PAST = floats(2, 2, 4, 3, 16)
PADDING = i32([1, 1, 1, 0, 0], [0, 1, 1, 1, 1])
ANGLES = floats(12, 8)
COSINES, SINES = np.cos(ANGLES), np.sin(ANGLES)


def attention(*more, weights=WEIGHTS, **attributes):
    return contrib("Attention", QUERIES, weights, BIAS, *more, num_heads=4, **attributes)


def multi_head(*operands, **attributes):
    return contrib("MultiHeadAttention", *operands, num_heads=4, **attributes)


def grouped(tokens, room, lengths, *more, packed=False, dtype=np.float32, **attributes):
    """4 heads share 2. The cache has `room`, and the sequences end up with these `lengths`."""
    parts = [x[: len(lengths), :tokens] for x in (QUERIES, KEYS[..., :32], VALUES[..., :32])]
    parts = [np.concatenate(parts, -1), None, None] if packed else parts
    parts += [distinct(seed, len(lengths), 2, room, 16) for seed in range(2)]
    parts = [x if x is None else x.astype(dtype) for x in parts]
    counts = i32(*lengths) - 1, constant(np.int32(max(lengths)))
    attributes = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes}
    return contrib("GroupQueryAttention", *parts, *counts, *more, **attributes)


FUSED = [
    attention(i32(3, 5)),
    attention(i32(4, 5, 1, 2), scale=0.5, mask_filter_value=-2.0),
    attention(PADDING, None, floats(1, 4, 5, 5), qkv_hidden_sizes=[48, 48, 96]),
    attention(i32(8, 7), PAST, unidirectional=1, outputs=2),
    multi_head(
        QUERIES,
        KEYS,
        VALUES,
        BIAS,
        (floats(2, 5, 5) > 0).astype(np.int32) | np.eye(5, dtype=np.int32),
    ),
    multi_head(QUERIES, KEYS, VALUES, None, None, None, *PAST, unidirectional=1, outputs=3),
    multi_head(QUERIES, *PAST, BIAS),
    contrib(
        "QAttention",
        quantized(np.uint8, 2, 5, 64),
        quantized(np.int8, 64, 192) // 2,
        BIAS,
        np.float32(0.01),
        np.abs(BIAS) / 200,
        i32(3, 5),
        np.uint8(120),
        quantized(np.int8, 192) // 16,
        num_heads=4,
    ),
    grouped(5, 0, [5, 5], COSINES, SINES, do_rotary=1),
    grouped(1, 8, [4, 7], COSINES, SINES, packed=True, do_rotary=1),
    grouped(3, 4, [7], local_window_size=2),
]

OTHERS = [
    multi_head(QUERIES[:, :3], KEYS, VALUES, unidirectional=1),
    grouped(5, 0, [5, 5], COSINES, SINES, ints([3, 4, 5, 6, 7], [1, 1, 0, 9, 2]), do_rotary=1),
    grouped(5, 8, [3, 5], causal=0),
    grouped(
        1,
        8,
        [4, 7],
        COSINES,
        SINES,
        ints([9], [2]),
        floats(2, 1, 1, 7),
        floats(4),
        do_rotary=1,
        softcap=2.0,
    ),
    grouped(5, 0, [5, 5], smooth_softmax=1),
    contrib("RotaryEmbedding", QUERIES, ints(3), COSINES, SINES),
    contrib(
        "RotaryEmbedding",
        PAST[0],
        ints([3, 0, 11], [1, 2, 3]),
        COSINES[:, :4],
        SINES[:, :4],
        interleaved=1,
        rotary_embedding_dim=8,
        num_heads=4,
    ),
]


@pytest.mark.parametrize("node", FUSED + OTHERS, ids=name_of)
def test_agrees(daemon, node):
    assert_rounds_alike(daemon, node)


@pytest.mark.parametrize("node", FUSED, ids=name_of)
def test_attention_is_fused(daemon, tmp_path, node):
    onnx.save(node.model, tmp_path / "model.onnx")
    assert "attention cpu" in daemon.cldctl("explain", tmp_path / "model.onnx").stdout


@pytest.mark.parametrize("node", [FUSED[0], FUSED[-2]], ids=name_of)
def test_agrees_on_a_gpu(gpu_kernels, node):
    assert_rounds_alike(gpu_kernels, node)


def test_scores_as_an_output(daemon):
    node = multi_head(
        QUERIES, KEYS, VALUES, None, PADDING, floats(2, 1, 5, 5), outputs=4, mask_filter_value=-9.0
    )
    node.model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_rounds_alike(daemon, node)


def test_packed_operands(daemon):
    """ONNX Runtime has these forms on GPUs only."""
    parts = np.stack([x.reshape(2, 5, 4, 16) for x in (QUERIES, KEYS, VALUES)], 3)
    for node in multi_head(parts), multi_head(QUERIES, parts[:, :, :, 1:]):
        assert_rounds_alike(daemon, node, multi_head(QUERIES, KEYS, VALUES))


def test_the_unused_part_of_a_cache_is_not_read(daemon):
    node = grouped(1, 8, [4, 7], COSINES, SINES, packed=True, do_rotary=1)
    for cache in node.inputs["x3"], node.inputs["x4"]:
        cache[0, :, 3:] = cache[1, :, 6:] = np.nan
    assert_rounds_alike(daemon, node, FUSED[-2])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (attention(do_rotary=1), 'attribute "do_rotary" is not supported; cld-exec'),
        (attention(None, None, None, i32(0)), 'input "past_sequence_length" is not supported'),
        (attention(np.ones((2, 1, 5, 5), np.int32)), "the mask has 4 dimensions"),
        (grouped(5, 0, [5], k_quant_type="PER_TENSOR"), 'attribute "k_quant_type" is not'),
        (grouped(5, 0, [5], *[None] * 9, i32(5)), 'input "query_seqlens" is not supported'),
        (grouped(1, 2, [7]), "total_sequence_length is 7, with 1 new tokens and a cache of 2"),
        (grouped(1, 8, [0, 7], COSINES, SINES, packed=True, do_rotary=1), "out of range"),
    ],
    ids=name_of,
)
def test_refusals(daemon, node, reason):
    with pytest.raises(RefusedError, match=reason):
        node.run(daemon)


def test_features_that_are_turned_off_are_accepted(daemon):
    node = grouped(3, 4, [7], *[None] * 10, local_window_size=2, k_quant_type="NONE", qk_output=0)
    assert_rounds_alike(daemon, node, FUSED[-1])
