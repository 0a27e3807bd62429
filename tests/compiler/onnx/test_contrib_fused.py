"""ONNX Runtime's own fused activations, products and norms, against ONNX Runtime."""

import numpy as np
import pytest
from nodes import Node, assert_rounds_alike, contrib, floats, name_of, run_onnx_runtime

from support.inference import range_error

X, SKIP = floats(2, 5, 24), floats(1, 5, 24)
GAMMA, BETA, BIAS = floats(3, 24)
MATRIX = floats(24, 24)
IMAGE, FILTERS = floats(1, 4, 6, 7), floats(24, 4, 3, 3)
IDS = np.array([[3, 0, 8, 8, 1], [2, 7, 4, 0, 0]], np.int32)
TABLES = floats(9, 24), floats(10, 24), floats(2, 24)


@pytest.mark.parametrize(
    "node",
    [
        contrib("Gelu", X),
        contrib("BiasGelu", X, BIAS),
        contrib("FastGelu", X, BIAS),
        contrib("QuickGelu", X),
        contrib(
            "FusedMatMul",
            floats(24, 3, 5),
            floats(7, 3, 24),
            alpha=0.5,
            transA=1,
            transB=1,
            transBatchA=1,
            transBatchB=1,
        ),
        contrib("TransposeMatMul", X, MATRIX, transB=1),
        contrib(
            "FusedGemm",
            X[0],
            MATRIX,
            BIAS,
            activation="HardSigmoid",
            activation_alpha=0.1,
            activation_beta=0.4,
            alpha=0.5,
            transB=1,
        ),
        contrib(
            "FusedConv",
            IMAGE,
            FILTERS,
            BIAS,
            floats(1, 24, 6, 7),
            activation="Clip",
            activation_params=[-1.0, 6.0],
            pads=[1] * 4,
        ),
        Node("SimplifiedLayerNormalization", 21, X / 300, SKIP[0], axis=1),
        contrib("SkipLayerNormalization", X, SKIP, GAMMA, BETA, BIAS, outputs=4),
        contrib(
            "SkipSimplifiedLayerNormalization",
            *(x.astype(np.float16) for x in (X, SKIP, GAMMA, BIAS)),
            epsilon=0.5,
        ),
        contrib(
            "EmbedLayerNormalization", IDS, IDS % 2, *TABLES, GAMMA, BETA, np.sign(IDS), outputs=3
        ),
        contrib(
            "EmbedLayerNormalization",
            IDS,
            None,
            *TABLES[:2],
            None,
            GAMMA,
            BETA,
            None,
            IDS[:1],
            outputs=2,
        ),
    ],
    ids=name_of,
)
def test_agrees(daemon, node):
    assert_rounds_alike(daemon, node)


def test_gemm_fast_gelu(daemon):
    """ONNX Runtime has it on GPUs only."""
    node = contrib("GemmFastGelu", X, MATRIX, BIAS)
    assert_rounds_alike(daemon, node, contrib("FastGelu", X @ MATRIX, BIAS))


def test_bias_split_gelu(daemon):
    """ONNX Runtime has it on GPUs only."""
    left, right = np.split(X + BIAS, 2, -1)
    gate = contrib("Gelu", right)
    (y,) = contrib("BiasSplitGelu", X, BIAS).run(daemon)
    assert range_error(y, left * run_onnx_runtime(gate.model, gate.inputs)[0]) < 1e-6
