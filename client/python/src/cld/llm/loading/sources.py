"""Finds a model's files from what a user calls it."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import cld

from ..errors import ModelError
from .architectures import ARCHITECTURES
from .checkpoint import Checkpoint
from .folder import read_config, read_folder, read_json
from .gguf_file import read_gguf

_ONNX_FILES = ["model.onnx", "onnx/model.onnx"]
_PART = r"-\d{5}-of-\d{5}"


def _is_decoder(folder: Path) -> bool:
    config = read_json(folder / "config.json", optional=True)
    if classes := config.get("architectures"):
        return str(classes[0]).endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"))
    return config.get("model_type", "").removesuffix("_text") in ARCHITECTURES


def _download(repository: str, patterns: list[str]) -> Path:
    import huggingface_hub.errors

    try:
        return Path(str(huggingface_hub.snapshot_download(repository, allow_patterns=patterns)))
    except Exception as error:  # The hub client's errors share no narrower base.
        # The client speaks of the connection even where the hub has answered with a refusal.
        is_vague = isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError)
        reason = " ".join(str(error.__cause__ or error if is_vague else error).split())
        raise ModelError(f"there is no such file, and the hub gave no model: {reason}") from None


def _gguf_from_hub(repository: str, quantization: str) -> Path:
    spellings = {quantization, quantization.lower(), quantization.upper()}
    patterns = [f"*[-._]{text}{end}.gguf" for text in spellings for end in ["", "-*-of-*"]]
    folder = _download(repository, patterns)
    files = sorted(file for pattern in patterns for file in folder.rglob(pattern))
    if files := [file for file in files if not file.name.startswith("mmproj")]:
        return files[0]
    raise ModelError(f"the hub has no GGUF file of {repository} in {quantization}")


def _folder_from_hub(repository: str) -> Path:
    folder = _download(repository, ["*.json", "*.jinja"])
    patterns = [f"{name}*" for name in _ONNX_FILES]
    if _is_decoder(folder):
        read_config(read_json(folder / "config.json"))  # A refusal should not wait for gigabytes.
        patterns = ["model*.safetensors"]
    folder = _download(repository, patterns)
    if not any(file for pattern in patterns for file in folder.glob(pattern)):
        raise ModelError(
            "the hub has it neither as a decoder's safetensors nor as an ONNX encoder. "
            f"For a GGUF file, add the quantisation, as in {repository}:Q4_K_M"
        )
    return folder


def locate(model: str) -> tuple[str, Path]:
    """The name under which to serve the model, and its file or folder."""
    path = Path(model)
    if path.exists():
        return re.sub(rf"({_PART})?\.gguf$", "", path.absolute().name), path
    match = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::(\w+))?", model)
    if not match or path.suffix == ".gguf":
        raise ModelError("there is no such file or folder")
    return model, _gguf_from_hub(match[1], match[2]) if match[2] else _folder_from_hub(match[1])


def find_encoder(path: Path) -> Path | None:
    """The ONNX file, if `path` is that of an embedding model."""
    if path.suffix == ".onnx":
        return path
    files = [path / name for name in _ONNX_FILES if (path / name).exists()]
    return files[0] if files and not _is_decoder(path) else None


def read_checkpoint(path: Path) -> Checkpoint:
    if path.suffix == ".safetensors":
        raise ModelError("safetensors need the files beside them, so name their folder")
    if (files := sorted(path.glob("*.gguf"))) and not any(path.glob("*.safetensors")):
        raise ModelError(f"it is a folder of GGUF files, so name one, such as {files[0]}")
    return read_folder(path) if path.is_dir() else read_gguf(path)


@contextlib.contextmanager
def blaming_the_files() -> Iterator[None]:
    """Any field of a model's description may be missing, or of the wrong type."""
    try:
        yield
    except cld.Error:
        raise
    except KeyError as error:
        raise ModelError(f"its description lacks {error}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"it is damaged, or of an unknown kind: {error}") from None
