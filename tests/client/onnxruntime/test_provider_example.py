"""The example in C. It is how the sanitizers reach the provider, so its models take many paths."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from support import ROOT, build_folder
from support.build import is_sanitized
from support.daemon import PATIENCE

SOURCE = ROOT / "client" / "onnxruntime" / "example" / "main.c"
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"
HEAD = '<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 3]> g (float[N] x) => (float[M] y)'

BODIES = {
    "whole": "y = Neg(x)",
    "in pieces": f"a = Neg(x)  b = {SCALER}(a)  y = Abs(b)",
    "sequences and strings": """s = SequenceConstruct(x, x)  a = ConcatFromSequence<axis = 0>(s)
        t = Cast<to = 8>(a)  y = Cast<to = 1>(t)""",
    "subgraphs": f"""m = ReduceMax<keepdims = 0>(x)  c = Cast<to = 9>(m)  n = Shape(x)
        a = If(c) <then_branch = t () => (float[N] p) {{ p = Neg(x) }},
                   else_branch = e () => (float[N] q) {{
                       q = ConstantOfShape<value = float[1] {{7}}>(n) }}>
        y = If(c) <then_branch = u () => (float[N] r) {{ b = {SCALER}(a)  r = Abs(b) }},
                   else_branch = f () => (float[N] w) {{ w = Neg(a) }}>""",
}


def compile_example(folder, compiler):
    """Links with the C library that ONNX Runtime's wheel carries."""
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(runtime)
    cache = (build_folder() / "CMakeCache.txt").read_text()
    headers = cache.split("ONNXRUNTIME_HEADERS:PATH=")[1].splitlines()[0]
    flags = ["-Wall", "-Werror", "-isystem", headers, f"-Wl,-rpath,{folder}"]
    flags += ["-fsanitize=address,undefined"] * is_sanitized()
    subprocess.run([compiler, SOURCE, runtime, *flags], cwd=folder, check=True)
    return folder / "a.out"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return compile_example(tmp_path_factory.mktemp("example"), "cc")


def run(example, env, model):
    library = build_folder() / "lib" / "libonnxruntime_ep_cld.so"
    command = [example, library, model, "1", "-2", "3"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)


def save(folder, body):
    onnx.save(onnx.parser.parse_model(f"{HEAD} {{ {body} }}"), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("name", BODIES)
def test_the_example_runs_a_model_on_cld(name, example, daemon, tmp_path):
    model = save(tmp_path, BODIES[name])
    jobs = daemon.status()["workers"][0]["jobs"]
    result = run(example, daemon.env, model)
    assert result.returncode == 0, result.stderr
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": np.float32([1, -2, 3])})
    assert list(map(float, result.stdout.split())) == expected.tolist()
    assert (f"cld: {model}: " in result.stderr) == (name != "whole")
    assert daemon.status()["workers"][0]["jobs"] > jobs


def test_the_example_compiles_as_cpp_and_says_that_there_is_no_daemon(tmp_path):
    env = {"CLD_SOCKET": str(tmp_path / "absent.sock"), "ASAN_OPTIONS": "detect_leaks=0"}
    env["ORT_DISABLE_TELEMETRY"] = "1"
    result = run(compile_example(tmp_path, "c++"), env, save(tmp_path, BODIES["whole"]))
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent.sock" in result.stderr
