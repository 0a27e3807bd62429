"""Runs ONNX models with `cldctl run`, on NumPy arrays. Needs numpy and onnx."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser

from .daemon import Daemon, DaemonError

Array = npt.NDArray[Any]

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_BFLOAT16_IN_FILES = np.dtype("V2")  # The .npy format has no name for it.
_CODES_IN_FILES = np.dtype("V1")  # Any storage type.


class RefusedError(Exception):
    """cld declined the model or its inputs. The message is the reason that it gave."""


def run_model(
    daemon: Daemon, model: onnx.ModelProto | Path, inputs: Mapping[str, Array], *flags: str
) -> list[Array]:
    """The model's outputs, in order. `flags` are for `cldctl run`."""
    with tempfile.TemporaryDirectory(prefix="cld-model-") as name:
        folder = Path(name)
        file = model if isinstance(model, Path) else folder / "model.onnx"
        if isinstance(model, Path):
            model = onnx.load(file, load_external_data=False)
        else:
            onnx.save(model, file)
        arguments = list(flags)
        for i, (port, array) in enumerate(inputs.items()):
            path = folder / f"input{i}.npy"
            np.save(path, array.view(_BFLOAT16_IN_FILES) if array.dtype == BFLOAT16 else array)
            arguments += ["--input", f"{port}={path}"]
        paths = [folder / f"output{i}.npy" for i in range(len(model.graph.output))]
        for output, path in zip(model.graph.output, paths, strict=True):
            arguments += ["--output", f"{output.name}={path}"]

        result = daemon.cldctl("run", file, *arguments, check=False)
        reason = result.stderr.replace(f"{folder}/", "").strip().removeprefix("cldctl: ")
        if result.returncode == 1 and reason:
            raise RefusedError(reason)
        if result.returncode != 0:
            raise DaemonError(f"cldctl exited with status {result.returncode}: {reason}")
        outputs = [np.load(path) for path in paths]
    return [_typed(y, port) for y, port in zip(outputs, model.graph.output, strict=True)]


def _typed(array: Array, port: onnx.ValueInfoProto) -> Array:
    """An output as read from its file. Only its declaration tells one storage type from another."""
    if array.dtype == _CODES_IN_FILES:
        return array.view(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
    return array.view(BFLOAT16) if array.dtype == _BFLOAT16_IN_FILES else array


def assert_agrees(actual: Array, expected: Array) -> None:
    """Compares type, shape and values, within the tolerances of ONNX's own test runner."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(
            f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype == BFLOAT16:
        np.testing.assert_allclose(
            actual.astype(np.float32), expected.astype(np.float32), rtol=2**-6, atol=1e-7
        )
    elif expected.dtype.isbuiltin != 1 and expected.itemsize == 1:
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)


def range_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the range of the expected values."""
    if actual.shape != expected.shape:
        raise AssertionError(f"{list(actual.shape)} is not {list(expected.shape)}")
    wanted = expected.astype(np.float64)
    spread = max(float(np.ptp(wanted)), float(np.abs(wanted).max()), 1e-30)
    return float(np.abs(actual.astype(np.float64) - wanted).max()) / spread


def parse_model(graph: str, opset: int = 20) -> onnx.ModelProto:
    """A model from a graph in ONNX's text form."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{graph}')


def model_of(
    body: str, feeds: Mapping[str, Array], opset: int = 24, /, **constants: Any
) -> onnx.ModelProto:
    """A model whose nodes, in ONNX's text form, compute y from the feeds and the constants."""
    model = parse_model(f"test () => (y) {{ {body} }}", opset)
    for domain in ["cld", "com.microsoft"]:
        model.opset_import.add(domain=domain, version=1)
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model
