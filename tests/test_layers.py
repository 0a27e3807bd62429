"""The shape of the sources: includes point one way only, and a name means one thing."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

from support import ROOT

SHARED = {"proto", "daemon/base", "client/include"}


def stack(folder, subfolders, below):
    """Subfolders, lowest first. Each may include those before it, and the layers `below`."""
    layers = [f"{folder}/{name}" for name in subfolders]
    return {layer: below | set(layers[:place]) for place, layer in enumerate(layers)}


COMPILER = {
    **stack("daemon/compiler", ["ir", "transforms", "onnx"], SHARED),
    **stack(
        "daemon/compiler",
        ["codegen", "templates", "interpreter", "passes"],
        SHARED | {"daemon/compiler/ir", "kernels"},
    ),
}
for folder, subfolders in {
    "daemon/compiler/onnx": ["operators"],
    "daemon/compiler/templates": ["common", "cpu", "gpu", "nvidia"],
}.items():
    COMPILER |= {f"{folder}/{name}": COMPILER[folder] | {folder} for name in subfolders}
COMPILER["daemon/compiler"] = SHARED | set(COMPILER)

KERNELS = {
    **stack("kernels", ["common", "cpu"], set()),
    **stack("kernels", ["common", "gpu", "nvidia"], set()),
    **stack("kernels", ["common", "gpu", "amd"], set()),
    **stack("kernels", ["common", "gpu", "intel"], set()),
}

BELOW_WORKER = SHARED | set(COMPILER) | {"daemon/device", "kernels"}
WORKER = stack(
    "daemon/worker", ["core", "memory", "execution", "programs", "jobs", "scheduling"], BELOW_WORKER
)
WORKER["daemon/worker"] = BELOW_WORKER | set(WORKER)

SERVER_FOLDERS = stack(
    "daemon/server", ["config", "io", "objects", "workers", "clients", "requests"], SHARED
)
SERVER = {
    **SERVER_FOLDERS,
    "daemon/server": SHARED | set(SERVER_FOLDERS),
    "daemon/gateway": SHARED | {"daemon/server/config", "daemon/server/io"},
    "daemon/feed": SHARED,
}

MAY_INCLUDE = {
    "proto": {"client/include"},
    "kernels": set(),
    **KERNELS,
    "client/include": set(),
    "client/common": set(),
    "client/lib": {"client/include", "client/common", "proto"},
    "client/onnx": {"client/include", "client/common", "proto"},
    "client/onnxruntime": {"client/include"},
    "client/tls": {"client/include", "proto"},
    "client/train": {"client/include", "client/common"},
    "client/cldctl": {"client/include"},
    "client/examples": {"client/include"},
    "daemon/base": SHARED,
    **COMPILER,
    "daemon/device": SHARED | {"OpenCL"},
    **WORKER,
    **SERVER,
    "daemon/main.c": SHARED | set(SERVER) | {"daemon/worker", "daemon/device"},
}

SOURCES = sorted(
    path for top in ["proto", "client", "daemon"] for path in (ROOT / top).rglob("*.[ch]")
) + sorted((ROOT / "kernels").rglob("*.cl"))


def layer_of(path):
    """The innermost layer that holds a file, or None."""
    path = Path(path).resolve().relative_to(ROOT)
    return next((str(place) for place in [path, *path.parents] if str(place) in MAY_INCLUDE), None)


def included_layers(source):
    for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', source.read_text(), re.MULTILINE):
        if name.startswith(("CL/", "OpenCL/", "clblast")):
            yield "OpenCL"
        elif name in ("cld.pb-c.h", "worker.pb-c.h"):
            yield "proto"
        for folder in [source.parent, ROOT, ROOT / "client/include", ROOT / "kernels"]:
            if (folder / name).is_file():
                yield layer_of(folder / name)
                break


def test_every_source_is_in_a_known_layer():
    assert {layer_of(source) for source in SOURCES} <= set(MAY_INCLUDE)


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_what_lies_below_it(layer):
    strays = [
        f"{source.relative_to(ROOT)} includes {other}"
        for source in SOURCES
        if layer_of(source) == layer
        for other in included_layers(source)
        if other not in MAY_INCLUDE[layer] | {layer}
    ]
    assert not strays


DAEMON_SOURCES = [source for source in SOURCES if source.is_relative_to(ROOT / "daemon")]


def module_of(path):
    """A module is a C file and the header of the same name."""
    return str(path.relative_to(ROOT).with_suffix(""))


def test_the_modules_of_the_daemon_include_each_other_in_no_circle():
    includes = defaultdict(set)
    for source in DAEMON_SOURCES:
        for name in re.findall(r'^#include "(daemon/.+)\.h"', source.read_text(), re.MULTILINE):
            includes[module_of(source)] |= {name} - {module_of(source)}
    try:
        circle = graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
    assert includes
    assert not circle


def repeated(names_and_places):
    places = defaultdict(set)
    for name, place in names_and_places:
        places[name].add(place)
    assert places
    return {name: sorted(found) for name, found in places.items() if len(found) > 1}


def test_no_two_modules_of_the_daemon_share_a_name():
    assert not repeated((source.stem, module_of(source)) for source in DAEMON_SOURCES)


def test_no_two_types_of_the_daemon_share_a_name():
    assert not repeated(
        (name, module_of(source))
        for source in DAEMON_SOURCES
        for name in re.findall(r"\b(?:struct|union|enum) (\w+) \{", source.read_text())
    )
