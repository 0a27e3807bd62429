"""conda-forge's llama.cpp, and SmolLM2 as its GGUF files."""

import asyncio
import json
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
import rattler
import safetensors.numpy

from support import ROOT
from support.language_models import GgufFile, Json
from support.models import fetch
from tools.drivers.install import once

FOLDER = ROOT / "build" / "llm"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def program(name: str) -> Path:
    async def install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], ["llama.cpp=*=cpu*"], virtual_packages=machine
        )
        await rattler.install(records, FOLDER / "llama.cpp" / "prefix", show_progress=False)

    once(FOLDER / "llama.cpp", lambda: asyncio.run(install()))
    return FOLDER / "llama.cpp" / "prefix" / "bin" / name


def run(name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = list(map(str, [program(name), *arguments]))
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")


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
