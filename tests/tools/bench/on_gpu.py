"""GPT-2 with random weights generates tokens in f16, beside PyTorch."""

import copy
import json
import sys
import time
from functools import partial
from typing import Any

from tools.bench.timing import Bench, Row, await_tuner, take_turns

TOLERANCE = 1e-2  # Of the range of PyTorch's result in f32.
PROMPT_TOKENS, NEW_TOKENS = 16, 256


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
