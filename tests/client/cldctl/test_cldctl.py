"""The command line, with NumPy as the judge of .npy files."""

import json
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

TYPES = [np.bool_, np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.uint64, np.int64]
TYPES += [np.float16, np.float32, np.float64, ml_dtypes.bfloat16]


def port(name, shape=("n",), element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save_model(path, nodes, inputs, outputs):
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.float32([1, 2, 3, 4]))


@pytest.fixture
def adder():
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Identity", ["a"], ["same"]),
    ]
    return save_model("adder.onnx", nodes, [port("a"), port("b")], [port("sum"), port("same")])


BOTH_INPUTS = ("--input", "a=x.npy", "--input", "b=x.npy")


def failure(daemon, *arguments, **options):
    result = daemon.cldctl(*arguments, check=False, **options)
    assert result.returncode > 0
    return result.stderr


def echo(daemon, dtype, shape):
    """Passes in.npy through a model that changes nothing."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    node = helper.make_node("Identity", ["x"], ["y"])
    save_model("echo.onnx", [node], [port("x", shape, element)], [port("y", shape, element)])
    daemon.cldctl("run", "echo.onnx", "--input", "x=in.npy", "--output", "y=out.npy")
    return np.load("out.npy")


@pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: dtype.__name__)
def test_every_type_comes_back_unchanged(daemon, dtype):
    array = np.array([0, 1, 100, 3]).astype(dtype)
    np.save("in.npy", array)
    result = echo(daemon, dtype, array.shape)
    assert result.dtype == np.load("in.npy").dtype
    assert result.tobytes() == array.tobytes()
    assert "max 1" in daemon.cldctl("run", "echo.onnx", "--input", "in.npy").stdout


LAYOUTS = {
    "column-major": (np.asfortranarray(np.arange(24, dtype="<f4").reshape(2, 3, 4)), (1, 0)),
    "big-endian": (np.arange(4, dtype=">f4"), (2, 0)),
    "scalar": (np.array(7, "<f4"), (3, 0)),
    "empty": (np.zeros((2, 0), "<f4"), (1, 0)),
}


@pytest.mark.parametrize(("array", "version"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_read(daemon, tmp_path, array, version):
    with (tmp_path / "in.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    np.testing.assert_array_equal(
        echo(daemon, np.float32, array.shape), array.astype("<f4"), strict=True
    )


def test_names_and_files_may_contain_separators(daemon):
    node = helper.make_node("Add", ["a", "a=b/c:0"], ["s=1"])
    save_model("odd.onnx", [node], [port("a"), port("a=b/c:0")], [port("s=1")])
    np.save("lr=1.npy", np.float32([10, 20, 30, 40]))
    inputs = ["--input", "a=b/c:0=x.npy", "--input=a=lr=1.npy"]
    daemon.cldctl("run", "odd.onnx", *inputs, "--output", "s=1=out=1.npy")
    assert np.load("out=1.npy").tolist() == [11, 22, 33, 44]


def test_outputs_are_summarised_unless_they_are_saved(daemon, adder):
    printed = daemon.cldctl("run", adder, *BOTH_INPUTS).stdout
    assert "sum: f32[4]  min 2  max 8  mean 5\n  2 4 6 8\n" in printed
    assert daemon.cldctl("run", adder, *BOTH_INPUTS, "--output", "sum=x.npy").stdout == ""
    assert np.load("x.npy").tolist() == [2, 4, 6, 8]


def test_a_failure_loses_no_file(daemon, adder, tmp_path):
    (tmp_path / "kept.npy").write_text("precious")
    before = sorted(tmp_path.iterdir())
    outputs = ["--output", "sum=kept.npy", "--output", "same=absent/same.npy"]
    assert "absent/same.npy" in failure(daemon, "run", adder, *BOTH_INPUTS, *outputs)
    assert (tmp_path / "kept.npy").read_text() == "precious"
    assert sorted(tmp_path.iterdir()) == before


def test_an_output_keeps_its_link_and_its_mode(daemon, adder, tmp_path):
    target, link = tmp_path / "target.npy", tmp_path / "link.npy"
    target.touch(0o600)
    link.symlink_to(target)
    daemon.cldctl("run", adder, *BOTH_INPUTS, "--output", "sum=link.npy")
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert np.load(target).tolist() == [2, 4, 6, 8]


def test_an_output_can_be_a_pipe(daemon, adder):
    printed = daemon.cldctl("run", adder, *BOTH_INPUTS, "--output", "sum=/dev/stdout").stdout
    assert "'shape': (4,)" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "a command is needed"),
        ("dance", 'no command "dance"'),
        ("run", "needs a model"),
        ("run adder.onnx --frobnicate", "--frobnicate"),
        ("run adder.onnx --input", "needs a value"),
        ("run adder.onnx --clients 2", "does not take --clients"),
        ("run adder.onnx --precision f8", "f32|f16"),
        ("run adder.onnx --device abacus", 'no device matches "abacus"'),
        ("run adder.onnx --input a=x.npy", 'input "b" is missing'),
        ("run adder.onnx --input c=x.npy", 'no input "c"; it has "a", "b"'),
        ("run adder.onnx --input a=x.npy --input a=x.npy", "given twice"),
        ("run adder.onnx --input a=absent.npy", "absent.npy: No such file"),
        ("run adder.onnx --input a=adder.onnx", "adder.onnx: not a .npy file"),
        ("run adder.onnx --input a=x.npy --input b=x.npy --output y=y.npy", '"sum", "same"'),
        ("bench adder.onnx --clients 0", "--clients"),
        ("bench adder.onnx --seconds nan", "--seconds"),
        ("bench adder.onnx --shape a=1,,2", "no shape"),
        ("bench adder.onnx --shape a=2,2", '"a"'),
        ("status --socket absent.sock", "no cld daemon at absent.sock"),
    ],
)
def test_a_failure_names_its_cause(daemon, adder, arguments, cause):
    assert cause in failure(daemon, *arguments.split())


def test_help_and_version_need_no_daemon(daemon):
    assert "explain MODEL" in daemon.cldctl("--help", "--socket=absent.sock").stdout
    assert "--clients" in daemon.cldctl("bench", "--help", "--socket=absent.sock").stdout
    assert daemon.status()["release"] in daemon.cldctl("--version").stdout


def test_devices(daemon):
    first = json.loads(daemon.cldctl("devices", "--json").stdout)[0]
    assert first["default"]
    result = daemon.cldctl("devices", env={"CLD_DEVICE": "abacus"})
    assert f"0: {first['name']}" in result.stdout
    assert "warning" in result.stderr


def test_status(daemon, adder):
    before = daemon.status()["workers"][0]["jobs"]
    daemon.cldctl("run", adder, *BOTH_INPUTS)
    status = daemon.status()
    worker = status["workers"][0]
    assert status["pid"] == daemon.pid != worker["pid"]
    assert worker["jobs"] == before + 1
    assert os.getuid() in [client["uid"] for client in status["clients"]]
    assert f"pid {worker['pid']}" in daemon.cldctl("status").stdout


def test_bench_counts_the_runs_of_all_its_clients(daemon, adder):
    before = daemon.status()["workers"][0]["jobs"]
    options = ["--clients", 3, "--seconds", 0.1, "--priority", "low", "--json"]
    figures = json.loads(daemon.cldctl("bench", adder, "--shape", "a=4", *options).stdout)
    assert figures["clients"] == 3 <= figures["runs"]
    assert figures["runs"] < daemon.status()["workers"][0]["jobs"] - before
    assert 0 < figures["p50_ms"] <= figures["p99_ms"]
    assert figures["runs_per_s"] == pytest.approx(figures["runs"] / figures["seconds"])


def test_bench_can_keep_its_data_on_the_device(daemon, adder):
    options = ["--shape", "a=4", "--resident", "--seconds", 0.01, "--json"]
    assert json.loads(daemon.cldctl("bench", adder, *options).stdout)["runs"] > 0


def test_bench_makes_up_valid_indices(daemon):
    inputs = [port("table", [2]), port("ids", ["n"], TensorProto.INT64)]
    save_model(
        "lookup.onnx", [helper.make_node("Gather", ["table", "ids"], ["y"])], inputs, [port("y")]
    )
    assert "p99_ms" in daemon.cldctl("bench", "lookup.onnx", "--seconds", 0.01).stdout


def test_explain(daemon, adder):
    plain = daemon.cldctl("explain", adder, "--shape", "a=4").stdout
    kernels = daemon.cldctl("explain", adder, "--input", "a=x.npy", "--kernels").stdout
    assert "f32[4]" in plain
    assert "Kernel 0" in kernels
    assert "Kernel 0" not in plain


def test_explain_after_each_pass(daemon):
    nodes = [helper.make_node("Exp", ["x"], [name]) for name in "ab"]
    nodes.append(helper.make_node("Add", ["a", "b"], ["y"]))
    model = save_model("twice.onnx", nodes, [port("x")], [port("y")])

    refused = daemon.cldctl("explain", model, "--after", "levitate", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    complaint, passes = refused.stderr.strip().split("; the passes are ")
    assert 'no pass "levitate"' in complaint
    after = {
        name: daemon.cldctl("explain", model, "--after", name).stdout for name in passes.split(", ")
    }
    assert all(after.values())
    assert after["lower"].count("exp") == 2
    assert after["common-subexpressions"].count("exp") == 1
    final = daemon.cldctl("explain", model, "--graph").stdout
    assert final in after.values()
    assert after["fuse"] != final

    plan = daemon.cldctl("explain", model, "--plan").stdout
    assert (
        daemon.cldctl("explain", model, "--after=lower", "--plan").stdout == after["lower"] + plan
    )
    assert daemon.cldctl("explain", model, "--after=", check=False).returncode == 2


def test_inspect(daemon, adder):
    assert "input    a: f32[n]\n" in daemon.cldctl("inspect", adder).stdout
    described = json.loads(daemon.cldctl("inspect", adder, "--json").stdout)
    assert described["can_run"]
    assert described["outputs"][0] == {"name": "sum", "type": "f32", "shape": ["n"]}


def test_inspect_shows_a_model_that_cannot_run_without_its_control_characters(daemon):
    name = "x\x1b[2J\x9b\n"
    nodes = [
        helper.make_node("Levitate", [name], ["up"]),
        helper.make_node("Van\x1bish", ["up"], ["y"]),
    ]
    result = daemon.cldctl(
        "inspect", save_model("m.onnx", nodes, [port(name)], [port("y")]), check=False
    )
    assert result.returncode == 1
    assert "x?[2J??: f32[n]" in result.stdout
    assert "Levitate" in result.stderr
    assert "Van?ish" in result.stderr
