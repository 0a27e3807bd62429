"""Puts cld's provider first in every InferenceSession of a process.

The constructor, `set_providers` and ONNX Runtime's own fallback all make their session in
`_create_inference_session`, so that method alone is replaced.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import get_ep_name, get_library_path
from .options import Options, copy_for_cld, provider_calls, record_calls, saves_model, share_record

OLDEST_RUNTIME = (1, 23)
CPU = "CPUExecutionProvider"

if TYPE_CHECKING:  # A Python that is too old for this alias must still get to `release_problem`.
    Providers = dict[str, dict[str, str]]  # Names in order, each with its options.

_registering = threading.Lock()


def is_excepted(path: str | bytes | None, globs: list[str]) -> bool:
    """A model that is given as bytes has no path, and so matches only a glob such as `*`."""
    file = Path(os.fsdecode(path or ""))
    names = [file.name, str(file), str(file.absolute())] if path else [""]
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def release_problem(runtime: ModuleType) -> str | None:
    if tuple(map(int, re.findall(r"\d+", runtime.__version__)[:2])) >= OLDEST_RUNTIME:
        return None
    return (
        f"cld-exec needs ONNX Runtime 1.23 or later, and {sys.executable} has "
        f"{runtime.__version__}: upgrade it, or run the program without cld-exec"
    )


def cld_devices(runtime: ModuleType) -> list[Any]:
    """Registers the provider at its first use, unless the program has done so itself."""

    def registered() -> list[Any]:
        return [device for device in runtime.get_ep_devices() if device.ep_name == get_ep_name()]

    with _registering:
        if not registered():
            runtime.register_execution_provider_library(get_ep_name(), get_library_path())
        return registered()[:1]


def add_providers(runtime: ModuleType, copy: Options, given: Options, named: Providers) -> None:
    """Adds cld, and then the program's providers. Named ones replace those of its options."""
    settings, later = named.get(get_ep_name(), {}), []
    for call in [] if named else provider_calls(given):
        chosen, *rest = *call.arguments, *call.keywords.values()
        if chosen in (get_ep_name(), cld_devices(runtime)):
            settings = rest[0]
        else:
            later.append(call)
    copy.add_provider_for_devices(cld_devices(runtime), settings)
    for call in later:
        call.repeat(copy)

    available = set(runtime.get_available_providers()) - {get_ep_name()}
    for name in filter(available.__contains__, named):
        try:
            copy.add_provider(name, named[name])
        except Exception as error:  # ONNX Runtime also goes on without, say, a broken CUDA.
            print(f"cld-exec: going on without {name}: {error}", file=sys.stderr)


def put_provider_first(module: Any, exceptions: list[str]) -> None:
    """Patches ONNX Runtime's module of sessions, which has just been imported."""
    runtime = sys.modules["onnxruntime"]
    create = module.InferenceSession._create_inference_session
    record_calls(module.C.SessionOptions)

    def create_session(session: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
        given = session._sess_options or runtime.SessionOptions()
        if is_excepted(session._model_path, exceptions):
            create(session, providers, provider_options, *rest)
        else:
            create_with_provider(session, given, providers, provider_options, *rest)
        share_record(given, session._sess_options)

    def create_with_provider(
        session: Any, given: Options, providers: Any, provider_options: Any, *rest: Any
    ) -> None:
        if problem := release_problem(runtime):
            session.disable_fallback()
            raise RuntimeError(problem)

        # After a mistake in the program's own list, ONNX Runtime comes back with this list.
        session._fallback_providers = [CPU]
        known = list(dict.fromkeys([get_ep_name(), *runtime.get_available_providers()]))
        lists = module.check_and_normalize_provider_args(providers, provider_options, known)
        named: Providers = dict(zip(*lists, strict=True))
        if not named.keys() & set(known) - {get_ep_name(), CPU}:
            session.disable_fallback()  # It would announce the CPU, and then fail on cld again.

        if saves_model(given):
            # A model with nodes on a plugin cannot be saved, so a session without cld saves it.
            others = [entry for entry in named.items() if entry[0] != get_ep_name()]
            create(session, others, None, *rest)
        copy = copy_for_cld(given, runtime.SessionOptions)
        add_providers(runtime, copy, given, named)
        session._sess_options = copy
        create(session, None, None, *rest)

    module.InferenceSession._create_inference_session = create_session
