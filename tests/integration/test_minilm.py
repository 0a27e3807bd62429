"""A real model: its results, and what new shapes cost."""

import numpy as np
import onnxruntime
import pytest

from support.inference import run_model


def tokens(batch, length):
    ids = np.random.default_rng([batch, length]).integers(0, 30522, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


@pytest.fixture(scope="module")
def judge(minilm):
    return onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(("batch", "length"), [(1, 32), (2, 7), (3, 50), (8, 128), (1, 512)])
def test_agrees_with_onnx_runtime(daemon, minilm, judge, batch, length):
    feeds = tokens(batch, length)
    (hidden,) = run_model(daemon, minilm, feeds)
    np.testing.assert_allclose(hidden, judge.run(None, feeds)[0], rtol=0, atol=1e-3)


def test_agrees_on_the_gpu_kernels(gpu_kernels, minilm, judge):
    feeds = tokens(2, 19)
    (hidden,) = run_model(gpu_kernels, minilm, feeds)
    np.testing.assert_allclose(hidden, judge.run(None, feeds)[0], rtol=0, atol=1e-3)


def test_new_lengths_need_few_kernels(daemon, minilm):
    """Counts the distinct kernels of each plan, so that a warm cache hides none."""

    def kernels(length):
        shapes = [f"--shape={name}=1,{length}" for name in tokens(1, 1)]
        text = daemon.cldctl("explain", minilm, "--kernels", *shapes).stdout
        return {kernel.partition("\n")[2].strip() for kernel in text.split("// Kernel ")[1:]}

    seen = kernels(12) | kernels(40) | kernels(100)
    further = set().union(*map(kernels, [2, 5, 8, 16, 31, 32, 33, 64, 65, 384, 512]))
    assert len(seen) > 5
    assert len(further - seen) <= 5
