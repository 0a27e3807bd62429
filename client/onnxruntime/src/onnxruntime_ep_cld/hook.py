"""Once imported, waits for the program to import ONNX Runtime, and then patches its sessions.

Every Python under cld-exec imports this module at its start, so it imports little itself.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
EXCEPTIONS = os.environ.get("CLD_EXEC_EXCEPT", "").splitlines()


def patch(module: ModuleType) -> None:
    from .sessions import put_provider_first

    put_provider_first(module, EXCEPTIONS)


class Finder:
    """Finds ONNX Runtime's module of sessions as Python would, and patches it after it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == SESSIONS else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                patch(module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


if SESSIONS in sys.modules:  # A .pth file has imported it.
    patch(sys.modules[SESSIONS])
sys.meta_path.insert(0, Finder())
