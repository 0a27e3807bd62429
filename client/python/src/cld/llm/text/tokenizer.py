"""Text to token ids by Hugging Face's `tokenizers`, and token ids to bytes."""

import json
import random
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tokenizers

from ..errors import ModelError

# Chat models end a turn with one of these tokens, though their files often name only the end of
# a document.
_ENDS_OF_TURNS = ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>"]

_TAG = re.compile(r"<.+>|\[.+\]")

# `Escape` breaks a token's text with this mark. The tokenizer looks for special tokens and tags
# first, and then removes the mark. It is made of Unicode's noncharacters.
_MARK = "".join(chr(random.randrange(0xFDD0, 0xFDF0)) for _ in range(12))

# Byte-level BPE writes each byte as one character: itself if it is visible, or else from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_FROM_BYTE_LEVEL = dict(enumerate(_HIDDEN, 0x100))


def build_encoder(description: Mapping[str, Any]) -> Any:
    """The library's object for the contents of a tokenizer.json. It neither pads nor truncates."""
    text = json.dumps({**description, "padding": None, "truncation": None})
    try:
        built: Any = tokenizers.Tokenizer.from_str(text)
        return built.compile() if hasattr(built, "compile") else built  # From release 1.0 on.
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"the tokenizer is not valid: {error}") from None


class Escape:
    """Makes a tokenizer take some of its added tokens as ordinary text."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = set(filter(None, texts))
        self._lengths = set(map(len, self._texts))
        self._initials = re.compile("|".join({re.escape(t[0]) for t in self._texts}) or "(?!)")

    def __call__(self, text: str) -> str:
        def mark(initial: re.Match[str]) -> str:
            words = (text[initial.start() : initial.start() + n] for n in self._lengths)
            return initial[0] if self._texts.isdisjoint(words) else initial[0] + _MARK

        return self._initials.sub(mark, text)


class Tokenizer:
    def __init__(
        self, description: Mapping[str, Any], stops: Iterable[int], prefix: Iterable[int] = ()
    ) -> None:
        """`description` is a tokenizer.json. `prefix` starts a document, unless that does."""
        if description["model"].get("type", "BPE") != "BPE":
            raise ModelError(f"the tokenizer is {description['model']['type']}, and not BPE")
        added = description.get("added_tokens") or []
        self._special = {token["id"]: token["content"] for token in added if token["special"]}
        self._added = {token["id"]: token["content"] for token in added}
        self._prefix = list(prefix)
        self._is_byte_level = "ByteLevel" in json.dumps(description["decoder"])
        self.stops = {*stops, *(n for n, text in self._added.items() if text in _ENDS_OF_TURNS)}
        """The tokens that end a generation."""

        unmark = {"type": "Replace", "pattern": {"String": _MARK}, "content": ""}
        normalizers = [unmark, *filter(None, [description.get("normalizer")])]
        added = [
            {**token, "normalized": False}
            if token["special"] or _TAG.fullmatch(token["content"])
            else token
            for token in added
        ]
        self._encoder = build_encoder(
            {
                **description,
                "normalizer": {"type": "Sequence", "normalizers": normalizers},
                "added_tokens": added,
            }
        )
        self.escape = Escape(self._special.values())
        self.adds_space = self.decode(self.encode("a")) == " a"
        """SentencePiece puts a space before a text, which is no part of the text."""

    def escape_with_tags(self, template: str) -> Escape:
        """Also escapes the tags of a chat template, which many files do not call special."""
        tags = [text for text in self._added.values() if _TAG.fullmatch(text) and text in template]
        return Escape([*self._special.values(), *tags])

    def encode(self, text: str, *, starts_document: bool = False) -> list[int]:
        # Only a batch releases the GIL in every release of the library.
        (encoding,) = self._encoder.encode_batch([text], add_special_tokens=starts_document)
        return [*(self._prefix if starts_document else []), *encoding.ids]

    def is_special(self, token: int) -> bool:
        return token in self._special

    def bytes_of(self, token: int) -> bytes:
        """A token may hold a part of a character. Ids that only pad the vocabulary are empty."""
        text: str = self._added.get(token) or self._encoder.id_to_token(token) or ""
        if self._is_byte_level:
            if token in self._added:
                return text.encode()
            return text.translate(_FROM_BYTE_LEVEL).encode("latin-1", "replace")
        if re.fullmatch("<0x[0-9A-F]{2}>", text):
            return bytes.fromhex(text[3:5])
        return text.replace("▁", " ").encode()

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(map(self.bytes_of, tokens)).decode(errors="replace")
