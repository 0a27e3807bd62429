"""Embeddings of texts, by an ONNX encoder as sentence-transformers exports them."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import cld

from ..errors import ModelError, RequestError
from ..loading.folder import read_json
from ..text.tokenizer import build_encoder

MOST_TEXTS = 32  # In one job.


class Encoder:
    def __init__(self, client: cld.Client, file: Path, priority: str) -> None:
        folder = file.parent if (file.parent / "tokenizer.json").exists() else file.parent.parent
        self._tokenizer = build_encoder(read_json(folder / "tokenizer.json"))
        self._options: dict[str, Any] = {"priority": priority}
        config = read_json(folder / "config.json", optional=True)
        settings = read_json(folder / "tokenizer_config.json", optional=True)
        limits = config.get("max_position_embeddings", 512), settings.get("model_max_length", 1e9)
        self.context = int(min(limits))
        self._vocabulary = config.get("vocab_size", 2**31)
        self._padding = config.get("pad_token_id") or 0

        alone = client.load(file)
        self._inputs = [port.name for port in alone.inputs]
        if set(self._inputs) - {"token_type_ids"} != {"input_ids", "attention_mask"}:
            raise ModelError(f"an encoder takes input_ids and attention_mask, not {self._inputs}")
        outputs = [port.name for port in alone.outputs]
        graph = client.graph()
        mask = graph.input("attention_mask", np.int64, ["texts", "tokens"])
        is_pooled = "sentence_embedding" in outputs
        wanted = "sentence_embedding" if is_pooled else outputs[0]
        x = graph.add_onnx(file, {"attention_mask": mask}, [wanted])[0].astype(np.float32)
        if not is_pooled:
            x = _pool(graph, x, mask, read_json(folder / "1_Pooling/config.json", optional=True))
        graph.output("embeddings", graph.op("LpNormalization", x, axis=1))
        self._program = graph.load()

    def tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode_batch([text])[0].ids)

    def embed(self, texts: list[list[int]]) -> list[npt.NDArray[np.float32]]:
        """A vector of length 1 for each text. Texts of like lengths share a job."""
        for number, ids in enumerate(texts):
            if not 0 < len(ids) <= self.context:
                message = f"input {number} has {len(ids)} tokens, and must have 1 to {self.context}"
                raise RequestError(message, param="input", code="context_length_exceeded")
            if min(ids) < 0 or max(ids) >= self._vocabulary:
                message = f"input {number} has a token that is outside the vocabulary"
                raise RequestError(message, param="input")
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        vectors: dict[int, npt.NDArray[np.float32]] = {}
        for start in range(0, len(order), MOST_TEXTS):
            numbers = order[start : start + MOST_TEXTS]
            length = min(-(-len(texts[numbers[-1]]) // 16) * 16, self.context)
            inputs = {name: np.zeros((len(numbers), length), np.int64) for name in self._inputs}
            inputs["input_ids"][:] = self._padding
            for row, number in enumerate(numbers):
                inputs["input_ids"][row, : len(texts[number])] = texts[number]
                inputs["attention_mask"][row, : len(texts[number])] = 1
            results = self._program.run(inputs, **self._options)["embeddings"]
            vectors.update(zip(numbers, results, strict=True))
        return [vectors[number] for number in range(len(texts))]


def _pool(graph: cld.Graph, x: cld.Value, mask: cld.Value, modes: dict[str, Any]) -> cld.Value:
    """The mean over tokens, but for its length, unless the folder asks for the first token."""
    chosen = [key for key, value in modes.items() if key.startswith("pooling_mode_") and value]
    mode = modes.get("pooling_mode") or "+".join(chosen).replace("pooling_mode_", "") or "mean"
    if mode in ("cls", "cls_token"):
        return graph.op("Gather", x, 0, axis=1)
    if mode in ("mean", "mean_tokens"):
        return (x * graph.op("Unsqueeze", mask, [2]).astype(np.float32)).sum(1)
    raise ModelError(f'the pooling "{mode}" is neither by the mean nor by the first token')
