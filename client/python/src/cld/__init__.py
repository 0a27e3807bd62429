"""Run tensor graphs and ONNX models on the devices of a cld daemon.

    session = cld.InferenceSession("model.onnx")
    outputs = session.run(None, {"x": x})

`Client` leads to the rest: graphs, programs, kernels, resident tensors and jobs.
"""

from . import math
from ._arguments import Image, InOut, Local, Out, Sampler
from ._client import Client
from ._device import Device
from ._errors import (
    BusyError,
    CancelledError,
    DeadlineError,
    DeniedError,
    DeviceLostError,
    DisconnectedError,
    Error,
    InvalidError,
    NoMemoryError,
    OverQuotaError,
    UnsupportedError,
)
from ._graph import Block, Graph
from ._job import Job
from ._kernels import Kernel, Kernels, Parameter
from ._library import lib as _lib
from ._library import text as _text
from ._model_metadata import ModelMetadata
from ._program import Port, Program
from ._session import (
    InferenceSession,
    NodeArg,
    get_all_providers,
    get_available_providers,
    get_device,
)
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._tensor import Tensor
from ._value import Value

__version__: str = _text(_lib.cld_version())

__all__ = [
    "Block",
    "BusyError",
    "CancelledError",
    "Client",
    "DeadlineError",
    "DeniedError",
    "Device",
    "DeviceLostError",
    "DisconnectedError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Graph",
    "GraphOptimizationLevel",
    "Image",
    "InOut",
    "InferenceSession",
    "InvalidError",
    "Job",
    "Kernel",
    "Kernels",
    "Local",
    "ModelMetadata",
    "NoMemoryError",
    "NodeArg",
    "Out",
    "OverQuotaError",
    "Parameter",
    "Port",
    "Program",
    "RunOptions",
    "Sampler",
    "SessionOptions",
    "Tensor",
    "UnsupportedError",
    "Value",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "math",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
