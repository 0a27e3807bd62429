"""Includes point one way only."""

import re
from pathlib import Path

import pytest

from support import ROOT

SHARED = {"proto", "daemon/base", "client/include"}
COMPILER = {"daemon/graph", "daemon/ops", "daemon/passes", "daemon/codegen"}

MAY_INCLUDE = {
    "proto": {"client/include"},
    "client/include": set(),
    "client/lib": {"client/include", "proto"},
    "client/onnx": {"client/include", "proto"},
    "client/tls": {"client/include", "proto"},
    "client/train": {"client/include"},
    "client/cldctl": {"client/include"},
    "client/examples": {"client/include"},
    "daemon/base": SHARED,
    "daemon/graph": SHARED,
    "daemon/ops": SHARED | {"daemon/graph"},
    "daemon/passes": SHARED | {"daemon/graph"},
    "daemon/codegen": SHARED | {"daemon/graph", "daemon/passes", "kernels"},
    "daemon/device": SHARED | {"OpenCL"},
    "daemon/worker": SHARED | COMPILER | {"daemon/device", "kernels"},
    "daemon/server": SHARED,
    "daemon/main.c": SHARED | {"daemon/server", "daemon/worker", "daemon/device"},
}

SOURCES = sorted(
    path for top in ["proto", "client", "daemon"] for path in (ROOT / top).rglob("*.[ch]")
)


def layer_of(path):
    parts = Path(path).resolve().relative_to(ROOT).parts
    return "/".join(parts[: 2 if parts[0] in ("client", "daemon") else 1])


def included_layers(source):
    for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', source.read_text(), re.MULTILINE):
        if name.startswith(("CL/", "OpenCL/", "clblast")):
            yield "OpenCL"
        elif name in ("cld.pb-c.h", "worker.pb-c.h"):
            yield "proto"
        for folder in [source.parent, ROOT, ROOT / "client/include"]:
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
