"""cld's execution provider for ONNX Runtime 1.23 and later."""

from pathlib import Path

__all__ = ["get_ep_name", "get_library_path"]


def get_ep_name() -> str:
    """The provider's name, as `onnxruntime.get_ep_devices()` gives it."""
    return "CldExecutionProvider"


def get_library_path() -> str:
    """The file to give to `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).absolute().parent / "lib" / "libonnxruntime_ep_cld.so")
