"""Judges models whose activations are quantised.

A last-place difference can round an activation to the next step. Each later layer then rounds more
of them otherwise, until two right implementations differ by the noise of the quantisation itself.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support import Daemon
from support.inference import Array, range_error, run_model
from tools.models.judge import open_session


def with_outputs(model: onnx.ModelProto, names: list[str]) -> None:
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))


def layer_error(daemon: Daemon, file: Path, feeds: Mapping[str, Array]) -> float:
    """The largest error of any value, where each node reads ONNX Runtime's quantised activations.

    A quantised value may be a step off in one place of a hundred. Any more is an infinite error.
    """
    model = onnx.load(file)
    names = [name for node in model.graph.node for name in node.output if name]
    with_outputs(model, names)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    given = {f"{name} given": x for name, x in zip(names, expected, strict=True) if x.itemsize == 1}
    for node in model.graph.node:
        node.input[:] = [f"{x} given" if f"{x} given" in given else x for x in node.input]
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in given.items()
    )

    def error(actual: Array, wanted: Array) -> float:
        if wanted.dtype.kind == "f":
            return range_error(actual, wanted)
        steps = np.abs(actual.astype(np.int64) - wanted)
        allowed = np.ceil(wanted.size / 100) if wanted.itemsize == 1 else 0
        return 0 if steps.max() <= 1 and steps.sum() <= allowed else np.inf

    return float(np.max(list(map(error, run_model(daemon, model, {**feeds, **given}), expected))))


def noises(daemon: Daemon, file: Path, original: Path, feeds: Mapping[str, Array]) -> list[float]:
    """How far the first output is from the unquantised model's, for cld and for ONNX Runtime."""
    exact = open_session(original).run(None, feeds)[0]
    outputs = run_model(daemon, file, feeds)[0], open_session(file).run(None, feeds)[0]
    return [float(np.linalg.norm(y - exact) / np.linalg.norm(exact)) for y in outputs]
