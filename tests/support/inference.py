"""Runs ONNX models with `cldctl run`, on NumPy arrays. Needs numpy and onnx."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from .daemon import Daemon, DaemonError

Array = npt.NDArray[Any]

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_BFLOAT16_IN_FILES = np.dtype("V2")  # The .npy format has no name for it.


class RefusedError(Exception):
    """cld declined the model or its inputs. The message is the reason that it gave."""


def run_model(daemon: Daemon, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> list[Array]:
    """The model's outputs, in order."""
    with tempfile.TemporaryDirectory(prefix="cld-model-") as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        arguments = []
        for i, (port, array) in enumerate(inputs.items()):
            path = folder / f"input{i}.npy"
            np.save(path, array.view(_BFLOAT16_IN_FILES) if array.dtype == BFLOAT16 else array)
            arguments += ["--input", f"{port}={path}"]
        paths = [folder / f"output{i}.npy" for i in range(len(model.graph.output))]
        for output, path in zip(model.graph.output, paths, strict=True):
            arguments += ["--output", f"{output.name}={path}"]

        result = daemon.cldctl("run", folder / "model.onnx", *arguments, check=False)
        reason = result.stderr.replace(f"{folder}/", "").strip().removeprefix("cldctl: ")
        if result.returncode == 1 and reason:
            raise RefusedError(reason)
        if result.returncode != 0:
            raise DaemonError(f"cldctl exited with status {result.returncode}: {reason}")
        outputs = [np.load(path) for path in paths]
    return [y.view(BFLOAT16) if y.dtype == _BFLOAT16_IN_FILES else y for y in outputs]


def assert_agrees(actual: Array, expected: Array) -> None:
    """Type, shape and values, within the tolerances of ONNX's own test runner."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(
            f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype == BFLOAT16:
        np.testing.assert_allclose(
            actual.astype(np.float32), expected.astype(np.float32), rtol=2**-6, atol=1e-7
        )
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)
