"""The tokenizer that a GGUF file's metadata describes."""

from collections.abc import Mapping
from typing import Any

from gguf import TokenType

from ..errors import ModelError
from ..text.tokenizer import Tokenizer

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_REST = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"

# A file only names the patterns that split its text into words.
_WORD_PATTERNS = {
    "default": [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"],
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [rf"{_WORD}|\p{{N}}{{1,3}}|{_REST}"],
    "qwen2": [rf"{_WORD}|\p{{N}}|{_REST}"],
    "tekken": [rf"{_CASED_WORD}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACE}"],
}
_SYNONYMS = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}
_LIKE_TIKTOKEN = ("llama-bpe", "tekken")  # A word of the vocabulary is one token, merges or not.


def _byte_level(fields: Mapping[str, Any]) -> dict[str, Any]:
    name = fields.get("pre", "default")
    if (name := _SYNONYMS.get(name, name)) not in _WORD_PATTERNS:
        raise ModelError(f'the pre-tokenizer "{name}" is none of {", ".join(_WORD_PATTERNS)}')
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in _WORD_PATTERNS[name]
    ]
    steps.append({**to_bytes, "use_regex": False})
    merges = [merge.split(" ") for merge in fields["merges"]]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"merges": merges, "ignore_merges": name in _LIKE_TIKTOKEN},
        "decoder": to_bytes,
        "starts_with_bos": name in _LIKE_TIKTOKEN,
    }


def _sentencepiece(fields: Mapping[str, Any]) -> dict[str, Any]:
    """SentencePiece joins the two neighbours whose union scores highest. That orders the merges."""
    pieces = zip(fields["tokens"], fields["scores"], fields["token_type"], strict=True)
    scores = {text: score for text, score, kind in pieces if kind == TokenType.NORMAL}
    merges = [
        [text[:cut], text[cut:]]
        for text in sorted(scores, key=lambda text: -scores[text])
        for cut in range(1, len(text))
        if text[:cut] in scores and text[cut:] in scores
    ]
    steps = [{"type": "Prepend", "prepend": "▁"}] if fields.get("add_space_prefix", True) else []
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*steps, spaces]},
        "model": {"merges": merges, "byte_fallback": True},
        "decoder": None,
        "starts_with_bos": True,
    }


def read_tokenizer(fields: Mapping[str, Any]) -> Tokenizer:
    """`fields` has the keys below `tokenizer.ggml`."""
    readers = {"gpt2": _byte_level, "llama": _sentencepiece}
    if fields["model"] not in readers:
        raise ModelError(f'the tokenizer "{fields["model"]}" is neither gpt2 nor llama')
    description = readers[fields["model"]](fields)
    tokens = fields["tokens"]
    description["model"] |= {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description["added_tokens"] = [
        {**plain, "id": n, "content": tokens[n], "special": kind != TokenType.USER_DEFINED}
        for n, kind in enumerate(fields.get("token_type", []))
        if kind in (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
    ]
    has_bos = fields.get("add_bos_token", description.pop("starts_with_bos"))
    ends = ["eos_token_id", "eot_token_id", "eom_token_id"]
    return Tokenizer(
        {"version": "1.0", **description},
        stops=[fields[key] for key in ends if key in fields],
        prefix=[fields["bos_token_id"]] if has_bos and "bos_token_id" in fields else [],
    )
