"""libcld as other programs meet it: its headers, its symbols, and a restart of the daemon."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import ROOT, build_folder, find_program

INCLUDE = ROOT / "client" / "include"

EVERY_MACRO = r"""
#include "cld_kernel.h"
#include "cld_math.h"
#include "cld_train.h"

static int calls;
static cld_value counted(void) { return (cld_value)++calls; }

cld_job *use(cld_tensor *tensor, cld_shared *shared, const float *pixels) {
    cld_client *c = cld_connect(CLD_CONNECT_OPTIONS(.device = "gpu"));
    cld_graph *g = cld_graph_new(c);
    cld_value x = cld_input(g, "x", CLD_F32, CLD_SHAPE(CLD_ANY, 784));
    cld_output(g, "y", CLD_OP(g, "Reshape", x, CLD_I64S(g, 28, -1)));
    cld_program *p = cld_load(g, CLD_LOAD_OPTIONS(.precision = CLD_PRECISION_F16));
    cld_tensor_new(c, CLD_F32, CLD_SCALAR, CLD_TENSOR_OPTIONS(.resizable = 1));
    cld_submit_with(p, CLD_BIND({"x", CLD_TENSOR(tensor)}), CLD_NOTHING,
                    CLD_JOB_OPTIONS(.priority = CLD_PRIORITY_LOW));
    cld_program *k = cld_build(c, "", CLD_BUILD_OPTIONS(.options = "-w"));
    cld_call(k, "f", CLD_RANGE(4, 4), CLD_ARGUMENTS(cld_int(1), cld_local(4)), NULL);
    cld_apply(c, CLD_OPERATION(.op = "Elu", CLD_INPUTS(CLD_TENSOR(tensor)),
                               CLD_OUTPUTS(CLD_TENSOR(tensor)),
                               CLD_ATTRIBUTES(cld_float_attribute("alpha", 1))), NULL);
    return cld_run(p, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(64, 784), pixels)},
                               {"z", CLD_SHARED(CLD_F32, CLD_SHAPE(1), shared, 0)}));
}

int main(void) {
    size_t count = CLD_COUNT(cld_value, counted(), counted());
    return count != 2 || CLD_ARRAY(cld_value, counted())[0] != 1;
}
"""


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(
    "compiler",
    ["cc -xc -std=c99 -pedantic-errors", "c++ -xc++ -std=c++11", "c++ -xc++ -std=c++20 -pedantic"],
)
def test_the_macros_compile_and_evaluate_their_arguments_once(compiler, tmp_path):
    source, program = tmp_path / "source", tmp_path / "program"
    source.write_text(EVERY_MACRO)
    drop_unused = ["-ffunction-sections", "-Wl,--gc-sections"]  # No library need be linked.
    flags = ["-Wall", "-Werror", f"-I{INCLUDE}", *drop_unused]
    output_of(*compiler.split(), *flags, source, "-o", program)
    output_of(program)


def test_no_structure_that_callers_fill_has_padding(tmp_path):
    """A library takes any byte past its own size for an option, so none may be left to chance."""
    text = "".join(header.read_text() for header in INCLUDE.glob("*.h"))
    sized = set(re.findall(r"typedef struct (\w+) {\n    uint32_t size;", text))
    filled = {name for name in sized if re.search(rf"const {name} \*\w+[,)]", text)} - {
        "cld_device"
    }
    assert len(filled) >= 14
    source = tmp_path / "all.c"
    source.write_text(EVERY_MACRO)
    command = ["cc", "-fsyntax-only", "-Wpadded", f"-I{INCLUDE}", source]
    warnings = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    padded = set()
    for path, line in re.findall(r"^(\S+\.h):(\d+):\d+: warning: padding", warnings, re.M):
        rest = "\n".join(Path(path).read_text().splitlines()[int(line) - 1 :])
        padded.add(re.search(r"^} (\w+);", rest, re.M)[1])
    assert "cld_shape" in padded
    assert not padded & filled


@pytest.mark.parametrize("library", ["cld", "cld-onnx", "cld-train"])
def test_a_library_exports_exactly_its_header(library):
    headers = [library.replace("-", "_")] + ["cld_kernel", "cld_math"] * (library == "cld")
    text = "".join((INCLUDE / f"{header}.h").read_text() for header in headers)
    declared = re.findall(r"^CLD_API [^(]*\b(cld_\w+)\(", text, re.M)
    listing = output_of("nm", "-D", "--defined-only", build_folder() / f"lib/lib{library}.so.0")
    assert {line.split()[-1] for line in listing.splitlines()} == set(declared)


def test_libcld_needs_little_and_neither_prints_nor_exits():
    library = build_folder() / "lib/libcld.so.0"
    needed = set(re.findall(r"NEEDED\s+lib([\w-]+)", output_of("objdump", "-p", library)))
    assert needed - {"asan", "ubsan"} == {"c", "protobuf-c"}
    called = set(re.findall(r"U (\w+)", output_of("nm", "-D", library)))
    assert not called & {"abort", "exit", "pthread_create", "stderr", "printf"}


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory(prefix="cld-", dir="/tmp") as folder:
        yield Path(folder) / "cld.sock"


def test_a_client_outlives_its_daemon(socket_path, start_daemon):
    first = start_daemon(socket_path=socket_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([find_program("survivor")], env=first.env, **pipes) as client:

        def ask():
            client.stdin.write("\n")
            return client.stdout.readline().split()

        assert ask() == ["1", "ok"]
        first.stop()
        assert ask() == ["disconnected", "disconnected"]
        second = start_daemon(socket_path=socket_path)
        assert ask() == ["1", "disconnected"]
        second.kill()  # This time the client misses the outage, and must not fail for it.
        start_daemon(socket_path=socket_path)
        assert ask() == ["1", "disconnected"]
    assert client.returncode == 0
