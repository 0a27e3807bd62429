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
def reference(minilm):
    return onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(("batch", "length"), [(1, 32), (2, 7), (3, 50), (8, 128), (1, 512)])
def test_agrees_with_onnx_runtime(daemon, minilm, reference, batch, length):
    feeds = tokens(batch, length)
    (hidden,) = run_model(daemon, minilm, feeds)
    np.testing.assert_allclose(hidden, reference.run(None, feeds)[0], rtol=0, atol=1e-3)


def test_agrees_on_the_gpu_kernels(gpu_kernels, minilm, reference):
    feeds = tokens(2, 19)
    (hidden,) = run_model(gpu_kernels, minilm, feeds)
    np.testing.assert_allclose(hidden, reference.run(None, feeds)[0], rtol=0, atol=1e-3)


def test_f16_keeps_the_meaning(daemon, minilm, reference):
    feeds = tokens(3, 50)
    (hidden,), (exact,) = (
        run_model(daemon, minilm, feeds, "--precision", "f16"),
        reference.run(None, feeds),
    )
    lengths = np.linalg.norm(hidden, axis=-1) * np.linalg.norm(exact, axis=-1)
    assert np.min((hidden * exact).sum(-1) / lengths) > 0.999


def test_new_lengths_need_few_kernels(start_daemon, minilm):
    """A new worker also counts kernels that it loads from disk, so a warm cache hides nothing."""
    daemon = start_daemon()

    def kernels_after(*lengths):
        for length in lengths:
            daemon.cldctl("explain", minilm, "--plan", f"--shape=input_ids=1,{length}")
        (worker,) = daemon.status()["workers"]
        return worker["compilations"] + worker["cache_loads"]

    first = kernels_after(12, 40, 100)
    assert first > 5
    assert kernels_after(2, 5, 8, 16, 31, 32, 33, 64, 65, 384, 512) - first <= 5


def test_attention_on_a_cpu_has_one_kernel_for_every_batch(daemon, needs_pocl, minilm):
    def kernels(batch):
        text = daemon.cldctl("explain", minilm, "--kernels", f"--shape=input_ids={batch},12").stdout
        sources = [part.partition("\n")[2] for part in text.split("// Kernel ")]
        return {source for source in sources if "attention_cpu.cl" in source}

    assert len(kernels(1)) == 1
    assert kernels(1) == kernels(5)
