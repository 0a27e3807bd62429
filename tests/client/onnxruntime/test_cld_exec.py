"""cld-exec, with the many ways in which programs start Python and make their sessions."""

import shutil
import signal
import subprocess
import sysconfig
import textwrap
import venv

import numpy as np
import onnx
import pytest
from provider_sessions import parse

from support import ROOT, build_folder
from support.daemon import PATIENCE

SOURCES = ROOT / "client" / "onnxruntime"
MODEL = "g (float[N] x) => (float[N] y) <float[1] bias = {1}> { y = Add(x, bias) }"

# Programs import this as `common`.
COMMON = """
import os, subprocess, sys
import numpy as np
import onnxruntime as ort

CLD, CPU = "CldExecutionProvider", "CPUExecutionProvider"

def check(session=None, providers=(CLD, CPU), bias=1):
    session = session or ort.InferenceSession("model.onnx", providers=[CPU])
    assert session.get_providers() == list(providers), session.get_providers()
    assert CPU in ort.get_available_providers() and CPU in session.get_provider_options()
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [1 + bias, 2 + bias]
    print("checked", flush=True)
"""


def environment(folder, *, with_runtime=True):
    """A virtual environment. Returns its Python, and its folder of packages."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    if with_runtime:
        (packages / "runtime.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python", packages


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The Python of an environment that has the package, laid out as its wheel would."""
    python, packages = environment(tmp_path_factory.mktemp("venv"))
    package = packages / "onnxruntime_ep_cld"
    shutil.copytree(SOURCES / "src" / package.name, package)
    (package / "lib").symlink_to(build_folder() / "lib")
    shutil.copy(SOURCES / "cld-exec.pth", packages)
    return python


@pytest.fixture
def cld_exec(python, daemon, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    (tmp_path / "common.py").write_text(COMMON)

    def run(*arguments, status=0, **variables):
        main = "from onnxruntime_ep_cld.command import main; main()"
        result = subprocess.run(
            [python, "-c", main, *arguments],
            cwd=tmp_path,
            env={**daemon.env, "PYTHONPATH": "", **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def program(cld_exec, python, tmp_path):
    """Runs a program, which must print nothing but the lines of `check`. Returns their count."""

    def run(text, *options, python=python, **variables):
        (tmp_path / "program.py").write_text("from common import *\n" + textwrap.dedent(text))
        result = cld_exec(*options, "--", python, "program.py", **variables)
        assert (result.stdout.replace("checked\n", ""), result.stderr) == ("", "")
        return result.stdout.count("checked")

    return run


# Sessions


def test_the_nodes_run_on_cld(program):
    text = """
        import json
        options = ort.SessionOptions()
        options.enable_profiling = True
        check(session := ort.InferenceSession("model.onnx", options, providers=[CPU]))
        events = json.load(open(session.end_profiling()))
        assert {event["args"]["provider"] for event in events if event["cat"] == "Node"} == {CLD}
        """
    assert program(text) == 1


def test_every_way_to_name_a_model_and_its_providers(program):
    text = """
        import pathlib, warnings
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Session
        path, arena = pathlib.Path("model.onnx"), {"arena_extend_strategy": "kSameAsRequested"}
        check(Session(path))
        check(Session(path.read_bytes(), None, []))
        check(Session(path_or_bytes=path, providers=(CPU,), disabled_optimizers=["GeluFusion"]))
        check(Session(path, providers=[(CPU, arena)]))
        check(Session(path, providers=[CPU], provider_options=[arena]))
        check(Session(path, providers=[CPU, (CLD, {"priority": "low"})]))
        check(Session(path, providers=Session(path).get_providers()))
        available = [name for name in ort.get_available_providers() if name != CLD]
        check(Session(path, providers=ort.get_available_providers()), [CLD, *available])
        with warnings.catch_warnings(record=True) as warned:
            check(Session(path, providers=[("CUDAExecutionProvider", {"device_id": 0}), CPU]))
        assert ["CUDA" in str(warning.message) for warning in warned] == [True]
        """
    assert program(text) == 9


def test_subclasses_and_set_providers(program):
    text = """
        class Session(ort.InferenceSession):
            def __init__(self, name):
                super().__init__(name + ".onnx", ort.SessionOptions())
        check(session := Session("model"))
        for providers in [CPU], None, session.get_providers():
            session.set_providers(providers)
            check(session)
        """
    assert program(text) == 4


def test_options_take_effect_and_can_be_shared(program, tmp_path):
    model = parse(MODEL.replace("<float[1] bias = {1}>", ""), bias=np.float32([1]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    text = """
        options, bias = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
        options.intra_op_num_threads = 3
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_free_dimension_override_by_name("N", 2)
        options.add_external_initializers(["bias"], [bias])
        for _ in range(2):
            check(session := ort.InferenceSession("model.onnx", options), bias=5)
        assert not options.has_providers()
        twin = session.get_session_options()
        check(session := ort.InferenceSession("model.onnx", twin), bias=5)
        twin = session.get_session_options()
        assert (twin.intra_op_num_threads, session.get_inputs()[0].shape) == (3, [2])
        assert twin.get_session_config_entry("session.disable_prepacking") == "1"
        """
    assert program(text) == 3


def test_weights_that_the_provider_cannot_see_keep_a_session_off_cld(cld_exec, python):
    code = """from common import *
options, bias = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
options.add_initializer("bias", bias)
check(ort.InferenceSession("model.onnx", options, [CPU]), bias=5)"""
    assert "SessionOptions.add_initializer" in cld_exec(python, "-c", code).stderr


def test_a_program_that_registers_the_provider_itself(program):
    text = """
        import onnxruntime_ep_cld
        ort.register_execution_provider_library("mine", onnxruntime_ep_cld.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == CLD]
        options = ort.SessionOptions()
        options.add_provider_for_devices(devices, {"priority": "low"})
        check(session := ort.InferenceSession("model.onnx", options))
        key = "ep.cldexecutionprovider.priority"
        assert session.get_session_options().get_session_config_entry(key) == "low"
        """
    assert program(text) == 1


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
def test_an_optimised_model_is_saved_as_without_cld(program, name):
    text = f"""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = "{name}"
        check(ort.InferenceSession("model.onnx", options))
        os.link("{name}", "plain-{name}")
        check(ort.InferenceSession("plain-{name}"), [CPU])
        check(ort.InferenceSession("{name}"))
        """
    assert program(text, "--except", "plain-*") == 3


def test_a_session_that_asks_for_a_context_model_runs_on_cld(program):
    text = """
        options = ort.SessionOptions()
        options.add_session_config_entry("ep.context_enable", "1")
        check(ort.InferenceSession("model.onnx", options))
        """
    assert program(text) == 1


def test_threads_make_their_first_sessions_at_once(program):
    text = """
        from concurrent.futures import ThreadPoolExecutor
        for session in ThreadPoolExecutor(4).map(ort.InferenceSession, ["model.onnx"] * 4):
            check(session)
        """
    assert program(text) == 4


def test_a_bad_model_raises_what_it_would_without_cld(program):
    text = """
        for model in "absent.onnx", b"nonsense":
            try:
                ort.InferenceSession(model)
            except (ort.capi._pybind_state.NoSuchFile, ort.capi._pybind_state.InvalidProtobuf):
                check()
        """
    assert program(text) == 2


def test_exceptions_match_a_name_or_a_path(program):
    text = """
        os.mkdir("small")
        for name in "vad.onnx", "small/model.onnx":
            os.link("model.onnx", name)
            check(ort.InferenceSession(os.path.abspath(name), providers=[CPU]), [CPU])
            check(ort.InferenceSession(name, providers=[CPU]), [CPU])
        check(ort.InferenceSession(open("vad.onnx", "rb").read()))
        check()
        """
    assert program(text, "--except", "vad*", "--except", "*/small/*") == 6


# Processes


def test_children_of_every_kind(program):
    text = """
        import multiprocessing
        if __name__ == "__main__":
            check()
            for method in "fork", "spawn", "forkserver":
                child = multiprocessing.get_context(method).Process(target=check)
                child.start()
                child.join()
            code = ["-c", "import sys; sys.path.append('.'); import common; common.check()"]
            subprocess.run(["sh", "-c", '"$@"', "sh", sys.executable, *code])
            subprocess.run([sys.executable, "-I", *code])
            subprocess.run([sys.executable, *code], env={**os.environ, "PYTHONPATH": "/absent"})
        """
    assert program(text) == 7


def test_another_environment_keeps_its_sitecustomize_and_its_path(program, tmp_path):
    other, packages = environment(tmp_path / "other")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("import onnxruntime; mark = 7")
    (packages / "z.pth").write_text(
        "import os; os.environ.get('EARLY') and __import__('onnxruntime')"
    )
    text = "import sitecustomize; assert sitecustomize.mark == 7; check()"
    for early in "", "yes":
        assert program(text, python=other, PYTHONPATH=str(tmp_path / "own"), EARLY=early) == 1


def test_a_python_without_onnx_runtime_runs_as_ever(cld_exec, tmp_path):
    bare, _ = environment(tmp_path / "bare", with_runtime=False)
    result = cld_exec(bare, "-c", "print('ran'); import onnxruntime", status=1)
    assert result.stdout == "ran\n"
    assert result.stderr.endswith("ModuleNotFoundError: No module named 'onnxruntime'\n")


def test_without_cld_exec_the_package_changes_nothing(cld_exec, python):
    code = "from common import *; check(None, [CPU])"
    unset = ["env", "-u", "CLD_EXEC_EXCEPT", "-u", "PYTHONPATH"]
    assert cld_exec(*unset, python, "-c", code).stdout == "checked\n"


def test_the_command_gets_its_arguments_the_settings_and_default_signals(cld_exec):
    script = 'echo "$@" $CLD_PRIORITY $CLD_PRECISION $CLD_DEVICE; kill -PIPE $$'
    options = ["--priority", "low", "--device", "0", "--"]
    command = ["sh", "-c", script, "sh", "--device", "--", "-h"]
    variables = {"CLD_PRIORITY": "high", "CLD_PRECISION": "f16"}
    result = cld_exec(*options, *command, status=-signal.SIGPIPE, **variables)
    assert result.stdout == "--device -- -h low f16 0\n"


# Refusals


def test_with_no_daemon_the_command_does_not_start(cld_exec, tmp_path):
    result = cld_exec("echo", "started", status=125, CLD_SOCKET="absent.sock")
    assert result.stdout == ""
    assert result.stderr.startswith("cld-exec: no cld daemon at ")
    assert "start it with `cld`" in result.stderr


def test_a_daemon_that_has_gone_fails_the_session(cld_exec, python):
    code = "from common import *; os.environ['CLD_SOCKET'] = 'absent.sock'; check()"
    result = cld_exec(python, "-c", code, status=1)
    assert result.stdout == ""
    assert "no cld daemon at" in result.stderr


def test_an_old_onnx_runtime_is_named(cld_exec, python):
    code = "from common import *; ort.__version__ = '1.22.1'; check()"
    result = cld_exec(python, "-c", code, status=1)
    assert result.stdout == ""
    assert f"needs ONNX Runtime 1.23 or later, and {python} has 1.22.1" in result.stderr


def test_a_python_that_would_skip_the_hook_is_refused(cld_exec, tmp_path):
    other, _ = environment(tmp_path / "other")
    script = tmp_path / "script"
    script.write_text(f"#!{other} -E\nprint('started')")
    script.chmod(0o755)
    for command in [script], [other, "-X", "dev", "-uI", script], ["env", other, "-S", script]:
        assert "skips sitecustomize" in cld_exec(*command, status=125).stderr
    assert cld_exec(other, "-Wignore::ImportWarning", script, "-I").stdout == "started\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        ([], {}, 2, "there is no command to run"),
        (["--priority", "best", "true"], {}, 2, "invalid choice: 'best'"),
        (["true"], {"CLD_PRECISION": "f8"}, 125, 'CLD_PRECISION is one of f32, f16, not "f8"'),
        (["absent"], {}, 127, "cannot run 'absent': No such file"),
        (["./model.onnx"], {}, 126, "cannot run './model.onnx': Permission denied"),
    ],
)
def test_a_mistake_is_named(cld_exec, arguments, variables, status, message):
    assert message in cld_exec(*arguments, status=status, **variables).stderr


def test_the_manual_registers_the_provider_without_cld_exec(python, daemon, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    page = (ROOT / "docs" / "reference" / "onnxruntime.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    command = [python, "-c", f"{COMMON}\n{example}\ncheck(session)"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=daemon.env, timeout=PATIENCE)
    assert printed == b"checked\n"
