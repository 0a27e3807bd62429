"""ONNX Runtime's interface to a model, so that code written for it needs only a new import."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ._arrays import Array, dtype_of, type_of
from ._client import Client
from ._errors import InvalidError
from ._job import Job, finish, job_options
from ._library import FilePath, Pointer
from ._model_metadata import ModelMetadata, read_header
from ._program import Inputs, Port, Program
from ._session_options import (
    PROVIDER,
    ProviderOptions,
    Providers,
    SessionOptions,
    checked_settings,
    default_setting,
    options_by_provider,
)

_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "float8e4m3fn",
    "float8_e4m3fnuz": "float8e4m3fnuz",
    "float8_e5m2": "float8e5m2",
    "float8_e5m2fnuz": "float8e5m2fnuz",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    None: "undefined",
}
_NOT_GPUS = {PROVIDER, "CPUExecutionProvider", "AzureExecutionProvider"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    """Asks the daemon where a new session would run: on a "CPU", or else on a "GPU"."""
    return "CPU" if Client().device.kind == "cpu" else "GPU"


def _describe(port: Port) -> NodeArg:
    element = _ONNX_NAMES.get(port.dtype, port.dtype)
    return NodeArg(port.name, f"tensor({element})", list(port.shape or ()))


class InferenceSession:
    """A model, from a file, from its bytes, or as a program that is loaded already.

    It runs on the daemon's device whatever `providers` says, and warns if they ask for an
    accelerator and that device is a CPU. `priority`, `precision`, `device` and `socket` are
    keywords, or options of CldExecutionProvider, or else $CLD_PRIORITY and so on. The last three
    keywords are ONNX Runtime's, and have no effect.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes | Program,
        sess_options: object = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        priority: str | None = None,
        precision: str | None = None,
        device: str | int | None = None,
        socket: FilePath | None = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._settings: dict[str, str] = {}  # Those that the program was loaded with.
        self._header: dict[str, Any] = {}
        self._model_path: str | None = None  # Private in ONNX Runtime too, but programs read it.

        table = options_by_provider(providers, provider_options)
        keywords = {
            "priority": priority,
            "precision": precision,
            "device": device,
            "socket": socket,
        }
        settings = checked_settings(table.get(PROVIDER, {})) | checked_settings(keywords)
        self._set_priority(settings.pop("priority", "") or default_setting("priority"))
        if isinstance(path_or_bytes, Program):
            self._refuse_changes(settings)
            self.program: Program = path_or_bytes
        else:
            self.program = self._open(path_or_bytes, settings)
        self._outputs = [port.name for port in self.program.outputs]
        self._input_types = {port.name: port.dtype for port in self.program.inputs}
        self._warn_of_cpu(next(iter(table), PROVIDER))

    def _open(self, model: FilePath | bytes, settings: dict[str, str]) -> Program:
        precision = settings.get("precision") or default_setting("precision")
        device = settings.get("device")
        client = Client(settings.get("socket"), device=device, require_device=bool(device))
        deterministic = getattr(self._options, "use_deterministic_compute", False)
        options: Any = {"precision": precision, "deterministic": deterministic}
        program = client.load(model, **options)
        self._settings = {"device": str(program.device.index), "precision": precision} | settings
        self._header = read_header(model)
        self._model_path = None if isinstance(model, bytes) else os.fspath(model)
        return program

    def _set_priority(self, priority: str) -> None:
        self._priority = priority
        self._job_options = None if priority == "normal" else job_options(priority=priority)

    def _refuse_changes(self, settings: dict[str, str]) -> None:
        for name, value in settings.items():
            if value != self._settings.get(name):
                raise InvalidError(f"the model is loaded already, so its {name} cannot be set")

    def _warn_of_cpu(self, first_provider: str) -> None:
        device = self.program.device
        if first_provider not in _NOT_GPUS and device.kind == "cpu":
            message = f"{first_provider} was asked for, but the model runs on a CPU: {device.name}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Can change the priority. The model stays as it was loaded."""
        table = options_by_provider(providers, provider_options)
        settings = checked_settings(table.get(PROVIDER, {}))
        priority = settings.pop("priority", self._priority)
        self._refuse_changes(settings)
        self._set_priority(priority)
        self._warn_of_cpu(next(iter(table), PROVIDER))

    def disable_fallback(self) -> None:
        """Has no effect: a session never falls back."""

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.inputs if not port.optional]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.inputs if port.optional]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.program.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.program.metadata), **self._header)

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {"priority": self._priority, **self._settings}}

    def get_session_options(self) -> Any:
        return self._options

    def _start(self, output_names: Sequence[str] | None, feed: Inputs) -> Pointer:
        for name in output_names or ():
            if name not in self.program._output_names:
                raise InvalidError(f'the model has no output "{name}"')
        # Looking for lists first would add a fifth to what Python costs a small job.
        if (job := self.program._start_fast(feed, self._job_options)) is not None:
            return job
        typed = {name: self._typed(name, item) for name, item in feed.items()}
        return self.program._submit(typed, None, self._job_options)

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
