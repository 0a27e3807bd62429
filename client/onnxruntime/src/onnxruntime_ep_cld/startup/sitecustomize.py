"""Runs at the start of every Python under cld-exec, which puts this folder on PYTHONPATH.

That Python may be of any release and need not have the package, so the package is loaded by its
path. The sitecustomize that this one hides runs next.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

PACKAGE = "onnxruntime_ep_cld"
FOLDER = Path(__file__).parent


def load(spec: ModuleSpec) -> None:
    sys.modules[spec.name] = module = module_from_spec(spec)
    assert spec.loader
    spec.loader.exec_module(module)


try:
    package = PathFinder.find_spec(PACKAGE, [str(FOLDER.parents[1])])
    if package and PACKAGE not in sys.modules:
        load(package)
    import_module(PACKAGE + ".hook")
finally:
    hidden = PathFinder.find_spec("sitecustomize", sys.path[sys.path.index(str(FOLDER)) + 1 :])
    if hidden and hidden.origin:
        load(hidden)
