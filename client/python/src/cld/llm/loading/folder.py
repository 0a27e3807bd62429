"""Folders of safetensors, as transformers writes them."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import safetensors

from ..errors import ModelError
from ..text.template import ChatTemplate
from ..text.tokenizer import Tokenizer
from .architectures import Architecture, Config, Layer, find_architecture, make_rope
from .checkpoint import FLOAT_FORMATS, Checkpoint, Weight

_GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_GGUF_NAMES_WITH_OUTPUT_NORMS = _GGUF_NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_NO_PART_OF_THE_TEXT_MODEL = re.compile("vision_tower|multi_modal_projector|rotary_emb")


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ModelError(f"{path.name} is not valid JSON: {error}") from None


def _layers(fields: Mapping[str, Any], head_size: int) -> list[Layer]:
    """Takes the keys of transformers 4, and those of transformers 5."""
    window = fields.get("sliding_window") if fields.get("use_sliding_window", True) else None
    period, first = fields.get("sliding_window_pattern"), fields.get("max_window_layers", 0)
    kinds = fields.get("layer_types") or [
        "sliding_attention" if n >= first and (not period or (n + 1) % period) else "full_attention"
        for n in range(fields["num_hidden_layers"])
    ]
    scaling = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    defaults = {
        "rope_theta": fields.get("rope_theta", 1e4),
        "original_max_position_embeddings": fields["max_position_embeddings"],
        "partial_rotary_factor": fields.get("partial_rotary_factor", 1),
    }
    full = sliding = defaults | scaling.get("full_attention", scaling)
    if "rope_local_base_freq" in fields:
        sliding = {"rope_theta": fields["rope_local_base_freq"]}
    sliding = sliding | scaling.get("sliding_attention", {})
    layers = {
        "full_attention": Layer(make_rope(head_size, full)),
        "sliding_attention": Layer(make_rope(head_size, sliding), window or 0),
    }
    return [layers[kind] for kind in kinds]


def read_config(given: Mapping[str, Any]) -> Config:
    """`given` is a config.json."""
    architecture = find_architecture(given["model_type"])
    fields = {**architecture.defaults, **given.get("text_config", given)}
    for key in ["quantization_config", "attn_logit_softcapping", "final_logit_softcapping"]:
        if fields.get(key) or given.get(key):
            raise ModelError(f"config.json has {key}, which is not supported")
    activation = fields.get("hidden_activation") or fields.get("hidden_act")
    if activation not in (None, architecture.activation):
        raise ModelError(f'the activation is "{activation}", and not "{architecture.activation}"')
    width, heads = fields["hidden_size"], fields["num_attention_heads"]
    head_size = fields.get("head_dim") or width // heads
    return Config(
        architecture,
        _layers(fields, head_size),
        width=width,
        mlp_width=fields["intermediate_size"],
        heads=heads,
        kv_heads=fields.get("num_key_value_heads") or heads,
        head_size=head_size,
        attention_scale=fields.get("query_pre_attn_scalar", head_size) ** -0.5,
        epsilon=fields.get("rms_norm_eps", 1e-6),
        context=fields["max_position_embeddings"],
    )


def _gguf_name(name: str, architecture: Architecture) -> str:
    names = _GGUF_NAMES_WITH_OUTPUT_NORMS if architecture.norms_outputs else _GGUF_NAMES
    match = re.fullmatch(r"(?:(?:language_)?model\.)*(?:layers\.(\d+)\.)?(.*)\.(weight|bias)", name)
    if not match or match[2] not in names:
        return name
    return (f"blk.{match[1]}." if match[1] else "") + f"{names[match[2]]}.{match[3]}"


def _weight(file: Any, name: str, architecture: Architecture) -> Weight:
    header = file.get_slice(name)
    form, shape = header.get_dtype(), tuple(header.get_shape())
    if form not in FLOAT_FORMATS:
        raise ModelError(f"{name} has the type {form}, which is none of {', '.join(FLOAT_FORMATS)}")

    def read() -> npt.NDArray[Any]:
        if form == "BF16":
            import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, and is slow to import.
        data: npt.NDArray[Any] = file.get_tensor(name)
        is_norm = name.endswith("norm.weight")
        return data.astype(np.float32) + np.float32(architecture.norm_offset) if is_norm else data

    return Weight(form, shape, math.prod(shape) * (4 if form == "F32" else 2), read)


def _weights(folder: Path, architecture: Architecture) -> dict[str, Weight]:
    index = read_json(folder / "model.safetensors.index.json", optional=True)
    weights = {}
    for part in sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]:
        try:
            file: Any = safetensors.safe_open(folder / part, "numpy")
        except safetensors.SafetensorError as error:
            raise ModelError(f"{part} is cut off or damaged: {error}") from None
        for name in file.keys():  # noqa: SIM118  It is no dictionary.
            if not _NO_PART_OF_THE_TEXT_MODEL.search(name):
                weights[_gguf_name(name, architecture)] = _weight(file, name, architecture)
    return weights


def _template_source(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text("utf-8-sig")
    holder = read_json(folder / "chat_template.json", optional=True) or settings
    source = holder.get("chat_template")
    if isinstance(source, list):
        return next((each["template"] for each in source if each["name"] == "default"), None)
    return source


def read_folder(folder: Path) -> Checkpoint:
    given = read_json(folder / "config.json")
    config = read_config(given)
    weights = _weights(folder, config.architecture)
    if given.get("tie_word_embeddings"):
        weights.pop("output.weight", None)
    elif "tie_word_embeddings" in given and "output.weight" not in weights:
        raise ModelError("it lacks the tensor lm_head.weight, and its embeddings are not tied")

    description = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json", optional=True)
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name in ["bos_token", "eos_token"]
        if (token := settings.get(name))
    }
    added = description.get("added_tokens") or []
    stops = [token["id"] for token in added if token["content"] == tokens.get("eos_token")]
    for fields in [given, read_json(folder / "generation_config.json", optional=True)]:
        if fields.get("eos_token_id") is not None:
            stops += np.ravel(fields["eos_token_id"]).tolist()
    tokenizer = Tokenizer(description, stops)
    source = _template_source(folder, settings)
    template = ChatTemplate(source, tokenizer, tokens) if source else None
    return Checkpoint(config, weights, tokenizer, template)
