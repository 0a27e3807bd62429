"""Sessions of ONNX Runtime with the provider of the build, and their judge on the CPU."""

import json
import os
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from support import build_folder
from support.build import has_shadow_memory
from support.inference import range_error

if has_shadow_memory():
    pytest.skip("Python cannot load sanitized libraries", allow_module_level=True)

NAME = "CldExecutionProvider"
RELEASE = tuple(map(int, onnxruntime.__version__.split(".")[:3]))
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@cache
def devices():
    built = str(build_folder() / "lib" / "libonnxruntime_ep_cld.so")
    onnxruntime.register_execution_provider_library(NAME, os.getenv("CLD_TEST_PROVIDER", built))
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def parse(graph, **initializers):
    imports = '"" : 20, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{graph}")
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def on_cld(daemon, model, options=None, **settings):
    """`model` is a graph as text, a ModelProto or a path."""
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 3  # ONNX Runtime warns of nodes on the CPU too.
    options.add_provider_for_devices(devices(), {"socket": str(daemon.socket), **settings})
    return onnxruntime.InferenceSession(_loadable(model), options, enable_fallback=False)


def on_cpu(model):
    return onnxruntime.InferenceSession(_loadable(model), providers=["CPUExecutionProvider"])


def _loadable(model):
    model = parse(model) if isinstance(model, str) else model
    return model if isinstance(model, Path) else model.SerializeToString()


def placement(daemon, folder, model, *feeds):
    """Runs each feed, checks the results, and counts the nodes that ran by their operators. Each
    piece of cld counts as "cld"."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    session, judge = on_cld(daemon, model, options), on_cpu(model)
    for feed in feeds:
        for actual, expected in zip(session.run(None, feed), judge.run(None, feed), strict=True):
            if isinstance(expected, np.ndarray) and expected.dtype.kind == "f" and expected.size:
                assert actual.dtype == expected.dtype
                assert range_error(actual, expected) < 1e-5
            else:
                np.testing.assert_equal(actual, expected)
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {event["name"]: event["args"] for event in events if event["cat"] == "Node"}
    return Counter("cld" if n["provider"] == NAME else n["op_name"] for n in nodes.values())
