"""The decoders in plain NumPy, with no cache. `./dev llm-check` holds cld to transformers too."""

import numpy as np

from support.language_models import llama3_slowdowns


def softmax(x):
    chances = np.exp(x - x.max(-1, keepdims=True))
    return chances / chances.sum(-1, keepdims=True)


def rotate(x, config, is_local):
    size, scaling = config["head_dim"], {} if is_local else config.get("rope_scaling", {})
    theta = (
        config.get("rope_local_base_freq", config["rope_theta"])
        if is_local
        else config["rope_theta"]
    )
    pairs, magnitude = np.arange(size // 2), 1
    speeds = theta ** (-2 * pairs / size)
    if scaling.get("rope_type") == "linear":
        speeds /= scaling["factor"]
    if scaling.get("rope_type") == "llama3":
        speeds /= llama3_slowdowns(config)
    if scaling.get("rope_type") == "yarn":
        turns = scaling["original_max_position_embeddings"] * speeds / (2 * np.pi)
        ends = [pairs[turns >= 32].max(), pairs[turns <= 1].min()]
        speeds *= np.interp(pairs, ends, [1, 1 / scaling["factor"]])
        magnitude = 1 + 0.1 * np.log(scaling["factor"])
    turn = magnitude * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
    turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turn
    return np.concatenate([turned.real, turned.imag], -1)


def logits(config, weights, tokens):
    is_gemma, size = config["model_type"] == "gemma3_text", config["head_dim"]

    def norm(x, name):
        scale = weights[f"{name}.weight"] + is_gemma
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def attention(x, name, is_local):
        q, k, v = (linear(x, f"{name}.{n}_proj").reshape(len(x), -1, size) for n in "qkv")
        if f"{name}.q_norm.weight" in weights:
            q, k = norm(q, f"{name}.q_norm"), norm(k, f"{name}.k_norm")
        q, k = rotate(q, config, is_local), rotate(k, config, is_local)
        k, v = (np.repeat(each, q.shape[1] // k.shape[1], 1) for each in [k, v])
        scores = (
            q.swapaxes(0, 1)
            @ k.transpose(1, 2, 0)
            / np.sqrt(config.get("query_pre_attn_scalar", size))
        )
        ago = np.arange(len(x))[:, None] - np.arange(len(x))
        sees = (ago >= 0) & (ago < (config["sliding_window"] if is_local else len(x)))
        y = softmax(np.where(sees, scores, -np.inf)) @ v.swapaxes(0, 1)
        return linear(y.swapaxes(0, 1).reshape(len(x), -1), f"{name}.o_proj")

    def mlp(x, name):
        gate = linear(x, f"{name}.gate_proj")
        steep = 2 * np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3) if is_gemma else gate
        gate = gate * (1 + np.tanh(steep / 2)) / 2
        return linear(gate * linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    x = weights["model.embed_tokens.weight"][tokens].astype(np.float64)
    x *= np.sqrt(x.shape[1]) if is_gemma else 1
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        is_local = number % 6 < 5 if is_gemma else "sliding_window" in config
        y = attention(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", is_local)
        if is_gemma:
            x = x + norm(y, f"{layer}.post_attention_layernorm")
            y = mlp(norm(x, f"{layer}.pre_feedforward_layernorm"), f"{layer}.mlp")
            x = x + norm(y, f"{layer}.post_feedforward_layernorm")
        else:
            x = x + y
            x = x + mlp(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return linear(norm(x, "model.norm"), head)


def logprobs(config, weights, tokens):
    """Row n is the distribution of the token after `tokens[n]`."""
    return np.log(softmax(logits(config, weights, tokens)))
