"""ONNX Runtime's interface to a model, so that code written for it needs only a new import."""

from __future__ import annotations

import enum
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array, dtype_of, type_of
from ._client import Client
from ._errors import InvalidError
from ._job import Job, finish
from ._library import FilePath, Pointer
from ._program import Inputs, Port, Program

PROVIDER = "CldExecutionProvider"

_ONNX_NAMES = {"float32": "float", "float64": "double", None: "undefined"}
_NOT_GPUS = {PROVIDER, "CPUExecutionProvider", "AzureExecutionProvider"}


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class RunOptions:
    """ONNX Runtime's options for a run. Any attribute can be set, and none has an effect."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)  # Lets type checkers accept any attribute.

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


class SessionOptions:
    """Any attribute can be set. Only `use_deterministic_compute` has an effect."""

    use_deterministic_compute = False

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)  # Lets type checkers accept any attribute.

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def _describe(port: Port) -> NodeArg:
    element = _ONNX_NAMES.get(port.dtype, port.dtype)
    return NodeArg(port.name, f"tensor({element})", list(port.shape or ()))


def _load(model: FilePath | bytes, deterministic: bool) -> Program:
    if not isinstance(model, bytes):
        return Client().load(model, deterministic=deterministic)
    # The reader takes external data from beside the model, so the folder must be our own.
    with tempfile.TemporaryDirectory(prefix="cld-") as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(model)
        return _load(path, deterministic)


class InferenceSession:
    """A model, from a file, from its bytes, or as a program that is loaded already.

    It runs on the daemon's device whatever `providers` says, and warns if they ask for an
    accelerator and that device is a CPU.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes | Program,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: object = None,
    ) -> None:
        deterministic = getattr(sess_options, "use_deterministic_compute", False)
        self.program: Program = (
            path_or_bytes
            if isinstance(path_or_bytes, Program)
            else _load(path_or_bytes, deterministic)
        )
        self._outputs = [port.name for port in self.program.outputs]
        self._input_types = {port.name: port.dtype for port in self.program.inputs}

        entries = [providers] if isinstance(providers, str) else providers or ()
        names = [entry if isinstance(entry, str) else entry[0] for entry in entries]
        device = self.program.device
        if names and names[0] not in _NOT_GPUS and device.kind == "cpu":
            message = f"{names[0]} was asked for, but the model runs on a CPU: {device.name}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.inputs if not port.optional]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.inputs if port.optional]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.program.metadata))

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def _start(self, output_names: Sequence[str] | None, feed: Inputs) -> Pointer:
        for name in output_names or ():
            if name not in self.program._output_names:
                raise InvalidError(f'the model has no output "{name}"')
        # Looking for lists first would add a fifth to what Python costs a small job.
        if (job := self.program._start_fast(feed)) is not None:
            return job
        typed = {name: self._typed(name, item) for name, item in feed.items()}
        return self.program._start(typed, None, None)

    def _typed(self, name: str, value: Any) -> Any:
        """A list takes the type of its input."""
        dtype = self._input_types.get(name) if isinstance(value, list) else None
        return np.array(value, dtype_of(type_of(dtype))) if dtype else value

    def run(
        self, output_names: Sequence[str] | None, input_feed: Inputs, run_options: object = None
    ) -> list[Array]:
        """The outputs named, or else all of them in the model's order."""
        job = self._start(output_names, input_feed)
        finish(job)
        return self.program._outputs(job, output_names or self._outputs)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Inputs,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Starts a run that ends in `callback(outputs, user_data, error)`. "" is no error."""
        names = list(output_names or self._outputs)

        def report(future: Future[list[Array]]) -> None:
            error = future.exception()
            callback([] if error else future.result(), user_data, str(error or ""))

        handle = self._start(names, input_feed)
        collect = partial(self.program._outputs, names=names)
        job = Job(self.program.client._watcher, handle, collect)
        job.future().add_done_callback(report)
