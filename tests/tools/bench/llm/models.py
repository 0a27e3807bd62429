"""GGUF files in the shapes of Llama 3.2 1B and Llama 3.1 8B, with random weights."""

import math
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from support.language_models import Array, GgufFile, Json, byte_tokenizer, weight_shapes

LLAMA_1B: Json = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
LLAMA_8B: Json = LLAMA_1B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "head_dim": 128,
    "tie_word_embeddings": False,
}


def f16(name: str) -> str:
    return "F16"


def q4_k_m(name: str) -> str:
    """llama.cpp gives six bits to the output, and in half of 32 layers to two more matrices."""
    if name.endswith(("attn_v.weight", "ffn_down.weight")):
        layer = int(name.split(".")[1])
        return "Q6_K" if layer < 4 or layer >= 28 or layer % 3 == 0 else "Q4_K"
    return "Q6_K" if name == "output.weight" else "Q4_K"


def random_matrix(random: np.random.Generator, shape: tuple[int, ...], form: str) -> Array:
    """Random bits, but for the exponents and scales that keep each weight near 0.02."""
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[form]]
    bits = random.bit_generator.random_raw(math.prod(shape) // elements * size // 8).view(np.uint16)
    if form == "F16":
        bits &= 0x83FF
        bits |= 0x2400
    elif form == "Q4_K":
        bits.view(np.float16).reshape(-1, size // 2)[:, :2] = 8e-5, 6e-4
    else:
        bits.view(np.float16).reshape(-1, size // 2)[:, -1] = 1.5e-5
    return bits.view(np.uint8).reshape(shape[0], -1)


def write_random(path: Path, config: Json, format_of: Callable[[str], str]) -> int:
    """Returns the bytes that a step must read."""
    file, random, size = GgufFile(path, config), np.random.default_rng(0), 0
    file.add_tokenizer(byte_tokenizer())
    for given, shape in weight_shapes(config):
        name = file.name_of(given)
        form = format_of(name) if len(shape) == 2 else "F32"
        data = np.ones(shape, np.float32) if form == "F32" else random_matrix(random, shape, form)
        file.writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[form])
        size += data.nbytes if name != "token_embd.weight" or config["tie_word_embeddings"] else 0
    file.close()
    return size
