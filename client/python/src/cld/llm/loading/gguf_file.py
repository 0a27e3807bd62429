"""GGUF files, as llama.cpp writes them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
from gguf import GGUFValueType

from ..errors import ModelError
from ..text.template import ChatTemplate
from .architectures import Architecture, Config, Layer, Rope, find_architecture, make_rope
from .checkpoint import BLOCK_FORMATS, FLOAT_FORMATS, Checkpoint, Weight
from .gguf_tokenizer import read_tokenizer


class _Reader(gguf.GGUFReader):
    def _get(
        self, offset: int, dtype: npt.DTypeLike, count: int = 1, override_order: object = None
    ) -> npt.NDArray[Any]:
        """The library's own is many times slower, and reads past the end without complaint."""
        if int(offset) + int(count) * np.dtype(dtype).itemsize > self.data.size:
            raise EOFError
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """The library takes seconds over a vocabulary, with several arrays for each item."""
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = self._get(orig_offs, "<u4, <u8").item()
        types, start = [GGUFValueType.ARRAY, GGUFValueType(kind)], orig_offs + 12
        if kind != GGUFValueType.STRING:
            numbers = self._get(start, self.gguf_scalar_to_np[types[1]], count)
            return 12 + numbers.nbytes, [numbers], [0], types
        texts, data, end = [], self.data.data, start
        for _ in range(count):
            start = end + 8
            if (end := start + int.from_bytes(data[end:start], "little")) > len(data):
                raise EOFError
            texts.append(data[start:end])
        return end - orig_offs, texts, list(range(count)), types


def _open(path: Path) -> _Reader:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path.name} is not a GGUF file")
    try:
        return _Reader(path)
    except EOFError:
        raise ModelError(f"{path.name} is cut off after {path.stat().st_size} bytes") from None


def _below(metadata: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    pairs = metadata.items()
    return {key.removeprefix(prefix): value for key, value in pairs if key.startswith(prefix)}


def _parts(path: Path) -> list[Path]:
    """Any part of a split file stands for all of them."""
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    if not match or not int(match[2]):
        return [path]
    numbers = range(1, int(match[2]) + 1)
    return [path.with_name(f"{match[1]}-{n:05}-of-{match[2]}.gguf") for n in numbers]


def _config(name: str, fields: Mapping[str, Any], slowdowns: npt.ArrayLike) -> Config:
    width, heads = fields["embedding_length"], fields["attention.head_count"]
    head_size = fields.get("attention.key_length", width // heads)
    for key in ["expert_count", "attn_logit_softcapping", "final_logit_softcapping"]:
        if fields.get(key):
            raise ModelError(f"{name}.{key} is not supported")
    factor = fields.get("rope.scaling.factor") or fields.get("rope.scale_linear") or 1
    original = fields.get("rope.scaling.original_context_length", fields["context_length"])
    parameters = {
        "rope_theta": fields.get("rope.freq_base", 1e4),
        "rope_type": fields.get("rope.scaling.type", "linear"),
        "factor": factor,
        "original_max_position_embeddings": original,
        "beta_fast": fields.get("rope.scaling.yarn_beta_fast"),
        "beta_slow": fields.get("rope.scaling.yarn_beta_slow"),
        "partial_rotary_factor": fields.get("rope.dimension_count", head_size) / head_size,
    }
    rope = make_rope(head_size, parameters)
    magnitude = rope.magnitude * fields.get("rope.scaling.attn_factor", 1)
    layers = [Layer(Rope(rope.frequencies / np.asarray(slowdowns), magnitude))]
    layers *= fields["block_count"]
    scale = head_size**-0.5
    if name == "gemma3":
        if window := fields.get("attention.sliding_window"):
            theta = fields.get("rope.freq_base_swa", 1e4)
            local = Layer(make_rope(head_size, {"rope_theta": theta}), window)
            period = fields.get("attention.sliding_window_pattern", 6)
            layers = [local if n % period else layer for n, layer in enumerate(layers, 1)]
        if len(layers) == 62:  # The file does not say that the 27B model has a scale of its own.
            scale = (width / heads) ** -0.5
    return Config(
        find_architecture(name),
        layers,
        width=width,
        mlp_width=fields["feed_forward_length"],
        heads=heads,
        kv_heads=fields.get("attention.head_count_kv", heads),
        head_size=head_size,
        attention_scale=scale,
        epsilon=fields["attention.layer_norm_rms_epsilon"],
        context=fields["context_length"],
    )


def _weight(tensor: gguf.ReaderTensor, architecture: Architecture, head_size: int) -> Weight:
    form = tensor.tensor_type.name
    if form not in FLOAT_FORMATS + BLOCK_FORMATS:
        known = ", ".join(FLOAT_FORMATS + BLOCK_FORMATS)
        raise ModelError(f"{tensor.name} has the block type {form}, which is none of {known}")

    def read() -> npt.NDArray[Any]:
        data = tensor.data
        if form == "BF16":
            import ml_dtypes  # It is slow to import.

            data = data.view(ml_dtypes.bfloat16)
        if architecture.interleaved_in_gguf and re.search(r"\.attn_[qk]\.", tensor.name):
            pairs = data.reshape(-1, head_size // 2, 2, *data.shape[1:])
            return pairs.swapaxes(1, 2).reshape(data.shape)
        return data

    return Weight(form, tuple(map(int, tensor.shape[::-1])), int(tensor.n_bytes), read)


def read_gguf(path: Path) -> Checkpoint:
    readers = list(map(_open, _parts(path)))
    metadata = {key: field.contents() for key, field in readers[0].fields.items()}
    if (count := metadata.get("split.count") or 1) != len(readers):
        raise ModelError(
            f"it is one of {count} parts, whose names must end as llama.cpp wrote them"
        )
    name = metadata["general.architecture"]
    architecture = find_architecture(name)
    tensors = {tensor.name: tensor for reader in readers for tensor in reader.tensors}
    slowdowns = tensors.pop("rope_freqs.weight", None)  # Llama 3's scaling, worked out.
    config = _config(name, _below(metadata, f"{name}."), slowdowns.data if slowdowns else 1)
    weights = {
        key: _weight(value, architecture, config.head_size) for key, value in tensors.items()
    }

    fields = _below(metadata, "tokenizer.ggml.")
    tokenizer = read_tokenizer(fields)
    names = [name for name in ["bos_token", "eos_token"] if f"{name}_id" in fields]
    tokens = {name: fields["tokens"][fields[f"{name}_id"]] for name in names}
    source = metadata.get("tokenizer.chat_template")
    template = ChatTemplate(source, tokenizer, tokens) if source else None
    return Checkpoint(config, weights, tokenizer, template)
