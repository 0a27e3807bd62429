"""Whole models with random weights beside PyTorch, in f16, with their data on the device."""

import copy
import json
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from tools.bench.timing import (
    Bench,
    Row,
    await_tuner,
    check,
    median_seconds,
    model_seconds,
    take_turns,
    tuned_result,
)

F16 = ("--precision", "f16")
TOLERANCE = 1e-2  # Of the range of PyTorch's result in f32.
PROMPT_TOKENS, NEW_TOKENS = 16, 256


@cache
def subject_in(folder: Path, name: str) -> Any:
    from tools.exported.subjects import SUBJECTS, export

    subject = SUBJECTS[name]()
    export(subject, folder / f"{name}.onnx")
    return subject


def synchronized(module: Any, inputs: dict[str, Any]) -> Callable[[], None]:
    import torch

    def run() -> None:
        with torch.no_grad():
            module(**inputs)
        torch.cuda.synchronize()

    for _ in range(3):  # Compiling, and then recording the CUDA graph.
        run()
    return run


def network_rows(bench: Bench, name: str, batch: int) -> list[Row]:
    import torch

    subject, model = subject_in(bench.folder, name), bench.folder / f"{name}.onnx"
    inputs = subject.inputs(batch)
    feeds = {port: x.numpy() for port, x in inputs.items()}
    check(tuned_result(bench.daemon, model, feeds, *F16), subject.result(inputs), TOLERANCE)

    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    module = copy.deepcopy(subject.module).cuda().half().to(memory_format=torch.channels_last)
    for port, x in inputs.items():
        is_image = x.is_floating_point()
        inputs[port] = (
            x.cuda().half().to(memory_format=torch.channels_last) if is_image else x.cuda()
        )
    compiled = torch.compile(module, mode="reduce-overhead", dynamic=False)
    ours, eager, graphed = take_turns(
        partial(model_seconds, bench.daemon, model, feeds, bench.seconds, "--resident", *F16),
        partial(median_seconds, synchronized(module, inputs), bench.seconds),
        partial(median_seconds, synchronized(compiled, inputs), bench.seconds),
    )
    return [Row("torch.compile", ours, graphed), Row("PyTorch eager", ours, eager)]


def eager_seconds_per_token(model: Any, prompt: list[int]) -> float:
    import torch

    def feed(ids: list[int], past: Any) -> tuple[int, Any]:
        with torch.no_grad():
            result = model(torch.tensor([ids]).cuda(), past_key_values=past, use_cache=True)
        return int(result.logits[0, -1].argmax()), result.past_key_values

    token, past = feed(prompt, None)
    start = time.perf_counter()
    for _ in range(NEW_TOKENS):
        token, past = feed([token], past)
    return (time.perf_counter() - start) / NEW_TOKENS


def check_choices(model: Any, prompt: list[int], chosen: list[int]) -> None:
    """Each token must be the likeliest after those before it, as nearly as f16 can tell."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + chosen[:-1]]))[0][0, len(prompt) - 1 :]
    regret = logits.max(1).values - logits[range(len(chosen)), chosen]
    if not regret.max() <= TOLERANCE * (logits.max() - logits.min()):
        sys.exit("cld chose an unlikely token")


def generation_rows(bench: Bench) -> list[Row]:
    """Each of cld's rounds loads the model afresh, so it has met none of the lengths before."""
    import transformers

    from tools.models.traces import text_decoder, write_onnx

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    write_onnx(text_decoder(model), bench.folder / "model.onnx")
    (bench.folder / "config.json").write_text(json.dumps(model.config.to_dict()))
    prompt = list(range(1000, 1000 + PROMPT_TOKENS))

    def ours() -> float:
        *chosen, seconds = bench.daemon.run(
            "tokens", bench.folder, NEW_TOKENS, *prompt
        ).stdout.split()
        check_choices(model, prompt, list(map(int, chosen)))
        await_tuner(bench.daemon)
        return float(seconds)

    halved = copy.deepcopy(model).cuda().half()
    times = take_turns(ours, partial(eager_seconds_per_token, halved, prompt))
    return [Row("PyTorch eager", *times)]
