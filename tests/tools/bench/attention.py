"""Attention alone on a GPU, beside PyTorch's scaled_dot_product_attention."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from support.inference import parse_model
from tools.bench.timing import (
    Bench,
    Row,
    check,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)

KINDS = {"f16": (np.float16, "float16", 2e-3), "f32": (np.float32, "float", 1e-5)}

# The kind, [batch, heads, tokens, features], and whether it is causal.
CASES = [
    ("f16", [4, 32, 4096, 128], True),
    ("f16", [16, 12, 1500, 64], False),
    ("f32", [16, 12, 1500, 64], False),
]


def attention_row(bench: Bench, kind: str, shape: list[int], causal: bool) -> Row:
    import torch

    dtype, name, tolerance = KINDS[kind]
    ports = ", ".join(f"{name}{shape} {port}" for port in "qkv")
    graph = f"g ({ports}) => ({name}{shape} y) {{ y = Attention<is_causal={causal:d}>(q, k, v) }}"
    model = bench.folder / "attention.onnx"
    onnx.save(parse_model(graph, opset=23), model)
    operands = (
        torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)).numpy().astype(dtype)
    )
    feeds, on_gpu = dict(zip("qkv", operands, strict=True)), torch.from_numpy(operands).cuda()
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
    exact = attend(*on_gpu[:, -1, -1].double()).cpu().numpy()
    check(tuned_result(bench.daemon, model, feeds)[-1, -1], exact, tolerance)

    def peer(q: object, k: object, v: object) -> None:
        attend(q, k, v)
        torch.cuda.synchronize()

    ours, theirs = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, bench.seconds, "--resident"),
        partial(median_seconds, partial(peer, *on_gpu), bench.seconds),
    )
    flops = (2.0 if causal else 4.0) * operands[0].size * shape[2]
    return Row("PyTorch", ours, theirs, flops, subject=f"attention {kind} {shape[2]} x {shape[3]}")


def attention_rows(bench: Bench) -> Iterator[Row]:
    return (attention_row(bench, *case) for case in CASES)
