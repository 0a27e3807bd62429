"""Language models with random weights, as folders of safetensors and as GGUF files."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
import safetensors.numpy
from gguf.vocab import bytes_to_unicode

Json = dict[str, Any]
Array = npt.NDArray[Any]

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = """{% for message in messages -%}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""

_TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 288,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 1024}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 32.0, **_STRETCHED}

TINY_MODELS: dict[str, Json] = {
    "llama": {**_TINY, "model_type": "llama", "rope_scaling": _LLAMA3},
    "mistral": {**_TINY, "model_type": "mistral", "sliding_window": 24},
    "qwen2": {**_TINY, "model_type": "qwen2", "rope_scaling": {"rope_type": "yarn", **_STRETCHED}},
    "qwen3": {**_TINY, "model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "gemma3": {
        **_TINY,
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 16,
        "sliding_window": 24,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}
"""A config.json for each architecture, with what is special about it."""


def weight_shapes(config: Json) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The tensors of a model, by transformers' names."""
    kind, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (hidden, width),
        "mlp.up_proj.weight": (hidden, width),
        "mlp.down_proj.weight": (width, hidden),
    }
    for name, size in {"q": queries, "k": keys, "v": keys}.items():
        layer[f"self_attn.{name}_proj.weight"] = size, width
        if kind == "qwen2":
            layer[f"self_attn.{name}_proj.bias"] = (size,)
        if kind in ("qwen3", "gemma3_text") and name != "v":
            layer[f"self_attn.{name}_norm.weight"] = (config["head_dim"],)
    if kind == "gemma3_text":
        layer |= {f"{side}_feedforward_layernorm.weight": (width,) for side in ["pre", "post"]}
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for number in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{number}.{name}", shape) for name, shape in layer.items())
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)


def random_weights(config: Json) -> dict[str, Array]:
    """They are large enough that attention is uneven, and every detail shows in the logits."""
    random = np.random.default_rng(18)
    weights = {}
    for name, shape in weight_shapes(config):
        is_scale = name.endswith("norm.weight") and config["model_type"] != "gemma3_text"
        spread = 1.5 / shape[1] ** 0.5 if len(shape) == 2 else 0.2
        weights[name] = random.normal(is_scale, spread, shape).astype(np.float32)
    return weights


def byte_tokenizer() -> Json:
    """A tokenizer.json with the special tokens, a token for each byte, and a few merges."""
    merges = [["Ġ", "t"], ["h", "e"], ["Ġt", "he"], ["i", "n"], ['"', ":"], ["{", '"']]
    tokens = [*SPECIAL_TOKENS, *bytes_to_unicode().values(), *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, "special": True, **flags}
            for number, text in enumerate(SPECIAL_TOKENS)
        ],
        "pre_tokenizer": {**byte_level, "use_regex": True},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": merges},
    }


def write_folder(folder: Path, config: Json, weights: Mapping[str, Array]) -> Path:
    folder.mkdir()
    safetensors.numpy.save_file(dict(weights), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML}))
    return folder


def llama3_slowdowns(config: Json) -> Array:
    """By how much Llama 3's scaling divides each frequency."""
    scaling, size = config["rope_scaling"], config["head_dim"]
    wavelengths = 2 * np.pi * config["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = scaling["original_max_position_embeddings"] / wavelengths
    ends = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
    return 1 / np.asarray(np.interp(turns, ends, [1 / scaling["factor"], 1]), np.float32)


class GgufFile:
    """Writes what llama.cpp's converter would make of a folder."""

    def __init__(self, path: Path, config: Json, **options: Any) -> None:
        kind = config["model_type"].replace("mistral", "llama").removesuffix("_text")
        architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == kind)
        self.names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
        self.config, self.kind = config, kind
        self.writer = writer = gguf.GGUFWriter(path, kind, **options)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        if kind == "gemma3":
            writer.add_sliding_window(config["sliding_window"])
        scaling = config.get("rope_scaling") or {}
        if scaling.get("rope_type") == "llama3":
            writer.add_tensor("rope_freqs.weight", llama3_slowdowns(config))
        elif scaling:
            writer.add_rope_scaling_type(gguf.RopeScalingType(scaling["rope_type"]))
            writer.add_rope_scaling_factor(scaling["factor"])
            if original := scaling.get("original_max_position_embeddings"):
                writer.add_rope_scaling_orig_ctx_len(original)

    def add_tokenizer(self, description: Json, pre: str = "gpt-2", template: str = CHATML) -> None:
        writer, model = self.writer, description["model"]
        texts = {number: text for text, number in model["vocab"].items()}
        special = {token["id"] for token in description["added_tokens"]}
        ids, kinds = range(self.config["vocab_size"]), gguf.TokenType
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list([texts.get(n, f"[PAD{n}]") for n in ids])
        writer.add_token_types(
            [
                kinds.CONTROL if n in special else kinds.NORMAL if n in texts else kinds.UNUSED
                for n in ids
            ]
        )
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        writer.add_bos_token_id(self.config["bos_token_id"])
        writer.add_eos_token_id(self.config["eos_token_id"])
        writer.add_add_bos_token(False)
        writer.add_chat_template(template)

    def name_of(self, name: str) -> str:
        return str(self.names.get_name(name, try_suffixes=[".weight", ".bias"]))

    def add_weights(self, weights: Mapping[str, Array], format_of: Callable[[str], str]) -> None:
        """`format_of` gives the type of a matrix, from its name in GGUF."""
        for given, data in weights.items():
            name, data = self.name_of(given), data.astype(np.float32)
            if self.kind == "gemma3" and name.endswith("norm.weight"):
                data = data + 1
            if self.kind == "llama" and name.endswith(("attn_q.weight", "attn_k.weight")):
                halves = data.reshape(-1, 2, self.config["head_dim"] // 2, data.shape[1])
                data = halves.swapaxes(1, 2).reshape(data.shape)
            form = gguf.GGMLQuantizationType[format_of(name) if data.ndim == 2 else "F32"]
            self.writer.add_tensor(name, gguf.quantize(data, form), raw_dtype=form)

    def close(self) -> None:
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()


def write_gguf(
    path: Path,
    config: Json,
    weights: Mapping[str, Array],
    format_of: Callable[[str], str] = lambda _: "F32",
    **options: Any,
) -> Path:
    file = GgufFile(path, config, **options)
    file.add_tokenizer(byte_tokenizer())
    file.add_weights(weights, format_of)
    file.close()
    return path
