"""A session's options: ONNX Runtime's own, most of which have no effect, and cld's settings."""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ._errors import InvalidError

PROVIDER = "CldExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Any] | None

_SETTINGS = ("priority", "precision", "device", "socket")
_CHOICES = {"priority": ("normal", "low", "high"), "precision": ("f32", "f16")}  # Default first.


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.Enum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """What the options of a run and of a session have in common. Any attribute can be set."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)  # Lets type checkers accept any attribute.

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f'{type(self).__name__} has no entry "{key}"')
        return self._entries[key]


class RunOptions(_Options):
    """ONNX Runtime's options for a run, with its defaults. None has an effect."""

    only_execute_path_to_fetches = False
    terminate = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry


class SessionOptions(_Options):
    """ONNX Runtime's options, with its defaults. Only `use_deterministic_compute` has an effect."""

    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0
    intra_op_num_threads = 0
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: the daemon plans for the sizes of each run."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the daemon plans for the sizes of each run."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: the package logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: the package logs nothing."""


def disable_telemetry_events() -> None:
    """Has no effect: cld has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: cld has no telemetry."""


def options_by_provider(
    providers: Providers, provider_options: ProviderOptions
) -> dict[str, Mapping[str, Any]]:
    """Each provider in order, with its options, from any form that ONNX Runtime takes."""
    entries = [providers] if isinstance(providers, str) else providers or ()
    table = dict((entry, {}) if isinstance(entry, str) else entry for entry in entries)
    listed = [provider_options] if isinstance(provider_options, Mapping) else provider_options
    return table | dict(zip(table, listed or (), strict=False))


def _check_choice(name: str, value: str, source: str) -> None:
    if value not in _CHOICES[name]:
        raise InvalidError(f"{source} is one of {', '.join(_CHOICES[name])}, not {value!r}")


def checked_settings(given: Mapping[str, Any]) -> dict[str, str]:
    """The settings that are not None, as text. An option for another provider gets a warning."""
    settings = {name: str(value) for name, value in given.items() if value is not None}
    for name, value in settings.items():
        if name not in _SETTINGS:
            message = f"{PROVIDER} has no option {name!r}, only {', '.join(_SETTINGS)}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        elif name in _CHOICES:
            _check_choice(name, value, name)
    return {name: value for name, value in settings.items() if name in _SETTINGS}


def default_setting(name: str) -> str:
    """The priority or the precision, from its environment variable if that is set."""
    variable = f"CLD_{name.upper()}"
    value = os.environ.get(variable) or _CHOICES[name][0]
    _check_choice(name, value, variable)
    return value
