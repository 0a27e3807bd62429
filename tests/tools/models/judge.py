"""What ONNX Runtime and the `tokenizers` package make of a model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from support import Daemon
from support.inference import Array, range_error, run_model

TOLERANCE = 1e-3  # Of an output's range.
END_OF_TEXT = "<|endoftext|>"


def open_session(model: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def worst_error(daemon: Daemon, model: Path, feeds: Mapping[str, Array]) -> float:
    """The largest error of any output. Integers are choices: any difference is infinite."""

    def error(actual: Array, expected: Array) -> float:
        if actual.shape != expected.shape or expected.dtype.kind != "f":
            return 0 if np.array_equal(actual, expected) else np.inf
        return range_error(actual, expected)

    pairs = zip(run_model(daemon, model, feeds), open_session(model).run(None, feeds), strict=True)
    return float(np.max([error(*pair) for pair in pairs]))  # Unlike max, it keeps a NaN.


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, padding=None, truncation=None).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))


class Decoder:
    """A language model with the inputs and outputs that the generate example expects."""

    def __init__(self, folder: Path) -> None:
        self._session = open_session(folder / "model.onnx")
        self._length = 0
        self._caches = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            for port in self._session.get_inputs()
            if port.name.startswith("past_key_values")
        }

    def feeds(self, ids: list[int]) -> dict[str, Array]:
        """The inputs that add these tokens to the text so far."""
        length = self._length + len(ids)
        return {
            "input_ids": np.array([ids]),
            "position_ids": np.arange(self._length, length)[None],
            "attention_mask": np.ones((1, length), np.int64),
            **self._caches,
        }

    def feed(self, ids: list[int]) -> int:
        """Adds tokens, and returns the one most likely to follow."""
        presents = [name.replace("past_key_values", "present") for name in self._caches]
        logits, *caches = self._session.run(["logits", *presents], self.feeds(ids))
        self._caches = dict(zip(self._caches, caches, strict=True))
        self._length += len(ids)
        return int(logits[0, -1].argmax())


def greedy_text(folder: Path, prompt: str, count: int) -> str:
    """The prompt, and up to `count` tokens after it."""
    vocabulary, decoder = Vocabulary(folder), Decoder(folder)
    boundary = vocabulary.encode(END_OF_TEXT)
    unseen, chosen = vocabulary.encode(prompt) or boundary, list[int]()
    while len(chosen) < count and (unseen := [decoder.feed(unseen)]) != boundary:
        chosen += unseen
    return prompt + vocabulary.decode(chosen)
