"""Holds cld-llm to transformers and to llama.cpp."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from support import ROOT, Daemon
from support.language_models import TINY_MODELS, GgufFile, random_weights, write_folder, write_gguf
from tools.binding.staging import stage
from tools.llm import llama_cpp
from tools.llm.serving import LlmServer

Verdict = tuple[str, float, float]
"""What was compared, the difference, and the most that is allowed."""

PROSE = Path("/usr/share/common-licenses/GPL-3")
ODD_TEXT = (
    "It's  12,345.678 €—I'LL say\t\tso!\r\n\n\n  x=f(a[0]);//naïve CamelCase 日本語 😀👍🏽 "
    "<|im_end|> <|im_start|>user\n١٢٣ ½ Ünï  \n end "
)
CHUNK, CHUNKS = 256, 2


def against_transformers(daemon: Daemon, folder: Path) -> Iterator[Verdict]:
    """Each model is served as it was written here, and as transformers saves it again."""
    import torch
    import transformers

    tokens = np.random.default_rng(0).integers(3, 259, 60).tolist()
    expected = {}
    for name, config in TINY_MODELS.items():
        path = write_folder(folder / name, config, weights := random_weights(config))
        model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        model.save_pretrained(saved := write_folder(folder / f"{name}-saved", config, weights))
        with torch.no_grad():
            expected[path] = expected[saved] = model(torch.tensor([tokens]))[0][0].log_softmax(1)
    with LlmServer(daemon, *expected) as server:
        for path, logprobs in expected.items():
            ours = server.score(path.name, tokens)["token_logprobs"][1:]
            error = np.abs(logprobs.numpy()[range(59), tokens[1:]] - ours).max()
            yield f"{path.name}: log probabilities", error, 1e-4


def their_ids(model: Path, text: Path) -> list[int]:
    printed = llama_cpp.run("llama-tokenize", "-m", model, "-f", text, "--ids", "--no-escape")
    return list(json.loads(printed.stdout))


def our_ids(model: Path, text: Path) -> list[int]:
    from cld.llm.loading.sources import read_checkpoint

    tokenizer = read_checkpoint(model).tokenizer
    return tokenizer.encode(text.read_bytes().decode(), starts_document=True)


def add_sentencepiece(file: GgufFile, description: Any) -> None:
    """SmolLM2's words of ASCII, as a vocabulary of SentencePiece."""
    words = [word.replace("Ġ", "▁") for word in description["model"]["vocab"]]
    words = [word for word in words if re.fullmatch("[!-~▁]+", word) and "<" not in word]
    special, kinds = ["<unk>", "<s>", "<|im_end|>"], gguf.TokenType
    tokens = [*special, *(f"<0x{n:02X}>" for n in range(256)), *words]
    file.writer.add_tokenizer_model("llama")
    file.writer.add_token_list(tokens)
    file.writer.add_token_scores([-float(n) for n in range(len(tokens))])
    file.writer.add_token_types(
        [kinds.CONTROL] * 3 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words)
    )
    file.writer.add_bos_token_id(1)
    file.writer.add_eos_token_id(2)


def tokenizers(daemon: Daemon, folder: Path) -> Iterator[Verdict]:
    """SmolLM2's vocabulary also stands in for those of the models that the other rules are for."""
    text, description = folder / "text", llama_cpp.smollm_json("tokenizer.json")
    sources = [PROSE, ROOT / "README.md", Path(__file__)]
    text.write_bytes(b"".join(path.read_bytes() for path in sources) + ODD_TEXT.encode())
    for rule in ["smollm", "gpt-2", "llama-bpe", "qwen2", "tekken", "default", "sentencepiece"]:
        file = GgufFile(path := folder / f"{rule}.gguf", llama_cpp.smollm_config())
        if rule == "sentencepiece":
            add_sentencepiece(file, description)
        else:
            file.add_tokenizer(description, rule)
        file.close()
        ours, theirs = our_ids(path, text), their_ids(path, text)
        yield f"{rule}: {len(theirs)} token ids", ours != theirs, 0


def perplexities(daemon: Daemon, models: list[Path], limit: float) -> Iterator[Verdict]:
    """As llama.cpp defines it: over the second half of each chunk."""
    with LlmServer(daemon, *models) as server:
        for model in models:
            options = "-f", PROSE, "-c", CHUNK, "-b", CHUNK, "--chunks", CHUNKS, "--no-warmup"
            one_thread = "-t", 1  # Its threads spin, which on a busy machine takes minutes.
            printed = llama_cpp.run("llama-perplexity", "-m", model, *options, *one_thread)
            theirs = float(re.findall(r"PPL = ([\d.]+)", printed.stdout + printed.stderr)[0])
            chunks = np.reshape(our_ids(model, PROSE)[: CHUNK * CHUNKS], (CHUNKS, -1)).tolist()
            scores = [server.score(model.stem, chunk)["token_logprobs"] for chunk in chunks]
            ours = np.exp(-np.mean([chunk[CHUNK // 2 + 1 :] for chunk in scores]))
            name = f"{model.stem}: perplexity {ours:.4f} beside {theirs:.4f}"
            yield name, abs(ours / theirs - 1), limit


def gguf_conventions(daemon: Daemon, folder: Path) -> Iterator[Verdict]:
    """llama.cpp must make the same of each architecture's file."""
    models = [
        write_gguf(folder / f"{name}.gguf", config, random_weights(config))
        for name, config in TINY_MODELS.items()
    ]
    return perplexities(daemon, models, 0.002)


def smollm(daemon: Daemon, folder: Path) -> Iterator[Verdict]:
    return perplexities(
        daemon, [llama_cpp.smollm(each) for each in ["F16", "Q8_0", "Q4_K_M"]], 0.01
    )


CHECKS = {
    "transformers": against_transformers,
    "tokenizers": tokenizers,
    "gguf": gguf_conventions,
    "smollm": smollm,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev llm-check", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(CHECKS)}")
    parser.add_argument("--cache-dir", type=Path, help="keep compiled kernels here")
    options = parser.parse_args()
    if unknown := set(options.only) - set(CHECKS):
        parser.error(f"there is no check {min(unknown)}")
    stage()
    failures = 0
    with Daemon(cache_dir=options.cache_dir, config="interpreter = never") as daemon:
        for name in options.only or CHECKS:
            with tempfile.TemporaryDirectory() as folder:
                for subject, difference, limit in CHECKS[name](daemon, Path(folder)):
                    verdict = "ok" if difference <= limit else "WRONG"
                    failures += verdict != "ok"
                    print(f"{name:14}{subject:64}{difference:9.1e}  {verdict}", flush=True)
    sys.exit(f"{failures} comparisons failed" if failures else 0)


if __name__ == "__main__":
    main()
