"""Embeds each paragraph of some text files with MiniLM, on a Ray cluster whose nodes run cld."""

import argparse
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray.data
from tokenizers import Tokenizer

import cld
import cld.ray

BATCH_ROWS = 8
Batch = Mapping[str, np.ndarray[Any, Any]]


def load(folder: Path, client: cld.Client) -> cld.Program:
    """Loads the model, followed by the mean of its tokens' vectors, scaled to length 1."""
    graph = client.graph()
    mask = graph.input("attention_mask", np.int64, ["rows", "tokens"])
    model = folder / "onnx" / "model.onnx"
    (states,) = graph.add_onnx(model, {"attention_mask": mask}, ["last_hidden_state"])
    total = (states * graph.op("Unsqueeze", mask.astype(np.float32), [-1])).sum(1)
    graph.output("embedding", total / graph.op("Sqrt", (total * total).sum(1, keepdims=True)))
    return graph.load()


class Embedder(cld.ray.Inference):
    def __init__(self, folder: Path) -> None:
        super().__init__(partial(load, folder))
        # tokenizer.json has the tokenizer pad or cut every text to 128 tokens.
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

    def __call__(self, batch: Batch) -> dict[str, np.ndarray[Any, Any]]:
        encodings = self._tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        tokens = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return {**batch, **self.run(tokens)}


def paragraphs(files: list[Path]) -> list[str]:
    parts = (re.split(r"\n\s*\n", file.read_text(errors="replace")) for file in files)
    return [text.strip() for texts in parts for text in texts if text.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="MiniLM's folder, the same on every node")
    parser.add_argument("output", type=Path, help="a .npy file, with a row for each paragraph")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    rows = [{"row": row, "text": text} for row, text in enumerate(paragraphs(options.files))]
    if not rows:
        parser.error("the files have no text")

    ray.init(address="auto")  # Without an address, it would start a cluster of its own.
    corpus = ray.data.from_items(rows, override_num_blocks=-(-len(rows) // BATCH_ROWS))
    embedded = corpus.map_batches(
        Embedder,
        fn_constructor_args=[options.model.resolve()],
        batch_size=BATCH_ROWS,
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_cpus=1,
    )
    results = sorted(embedded.take_all(), key=lambda result: result["row"])
    np.save(options.output, [result["embedding"] for result in results])
    print(f"{len(results)} of {len(rows)} paragraphs are embedded in {options.output}")


if __name__ == "__main__":
    main()
