"""Debian's llama.cpp, and SmolLM2 as its GGUF files."""

import json
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
import safetensors.numpy

from support import ROOT
from support.language_models import GgufFile, Json
from support.models import fetch
from tools.drivers.install import once, unpack_from_debian

FOLDER = ROOT / "build" / "llm"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def invocation(name: str, *arguments: object) -> dict[str, Any]:
    """What `subprocess` needs to run a program on the libraries of its release, libc among them.

    ggml has a library for each kind of processor, and looks for them in the working folder.
    """
    folder = FOLDER / "llama.cpp"
    once(folder, lambda: unpack_from_debian(folder, "forky", "llama.cpp-tools-extra"))
    (libraries,) = folder.glob("root/usr/lib/*-linux-gnu")
    loader = next(libraries.glob("ld-linux*")), "--library-path", f"{libraries}:{libraries}/llama"
    command = [*loader, folder / "root/usr/bin" / name, *arguments]
    return {"args": list(map(str, command)), "cwd": next(libraries.glob("ggml/backends*"))}


def run(name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    options = invocation(name, *arguments)
    return subprocess.run(**options, check=True, capture_output=True, text=True, errors="replace")


def smollm_json(name: str) -> Any:
    return json.loads(fetch(SMOLLM, name).read_text())


def smollm_config() -> Json:
    return {"head_dim": 64, **smollm_json("config.json")}


def smollm(quantization: str) -> Path:
    """The model in F16, or as llama-quantize writes it."""
    path = FOLDER / quantization / f"smollm2-{quantization}.gguf"

    def convert() -> None:
        file = GgufFile(path, smollm_config())
        template = smollm_json("tokenizer_config.json")["chat_template"]
        file.add_tokenizer(smollm_json("tokenizer.json"), "smollm", template)
        weights = safetensors.numpy.load_file(fetch(SMOLLM, "model.safetensors"))
        file.add_weights(weights, lambda _: "F16")
        file.close()

    def quantize() -> None:
        run("llama-quantize", smollm("F16"), path, quantization)

    once(path.parent, convert if quantization == "F16" else quantize)
    return path
