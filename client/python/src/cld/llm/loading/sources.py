"""Finds a model's files from what a user calls it."""

import re
from pathlib import Path

from ..errors import ModelError
from .architectures import ARCHITECTURES
from .checkpoint import Checkpoint
from .folder import read_folder, read_json
from .gguf_file import read_gguf

_ONNX_FILES = ["model.onnx", "onnx/model.onnx"]
_PART = r"-\d{5}-of-\d{5}"


def _is_decoder(folder: Path) -> bool:
    kind = read_json(folder / "config.json", optional=True).get("model_type", "")
    return kind.removesuffix("_text") in ARCHITECTURES


def _download(repository: str, patterns: list[str]) -> Path:
    import huggingface_hub

    try:
        return Path(str(huggingface_hub.snapshot_download(repository, allow_patterns=patterns)))
    except Exception as error:  # The hub client's errors share no narrower base.
        reason = str(error).strip().splitlines()[0]
        raise ModelError(f"there is no such file, and the hub gave no model: {reason}") from None


def _from_hub(repository: str, quantization: str | None) -> Path:
    if quantization:
        spellings = {quantization, quantization.lower(), quantization.upper()}
        patterns = [f"*[-._]{text}{end}.gguf" for text in spellings for end in ["", "-*-of-*"]]
        folder = _download(repository, patterns)
        files = sorted(file for pattern in patterns for file in folder.rglob(pattern))
        if files := [file for file in files if not file.name.startswith("mmproj")]:
            return files[0]
        raise ModelError(f"the hub has no GGUF file of {repository} in {quantization}")
    folder = _download(repository, ["*.json", "*.jinja"])
    weights = ["model*.safetensors"] if _is_decoder(folder) else [f"{n}*" for n in _ONNX_FILES]
    return _download(repository, weights)


def locate(model: str) -> tuple[str, Path]:
    """The name under which to serve the model, and its file or folder."""
    path = Path(model)
    if path.exists():
        return re.sub(rf"({_PART})?\.gguf$", "", path.absolute().name), path
    match = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::(\w+))?", model)
    if not match or path.suffix == ".gguf":
        raise ModelError("there is no such file or folder")
    return model, _from_hub(match[1], match[2])


def find_encoder(path: Path) -> Path | None:
    """The ONNX file, if `path` is that of an embedding model."""
    if path.suffix == ".onnx":
        return path
    files = [path / name for name in _ONNX_FILES if (path / name).exists()]
    return files[0] if files and not _is_decoder(path) else None


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        return read_folder(path) if path.is_dir() else read_gguf(path)
    except KeyError as error:
        raise ModelError(f"its description lacks {error}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"it is damaged, or of an unknown kind: {error}") from None
