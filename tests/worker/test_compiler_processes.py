"""Compiling happens in compiler processes, and holds up no job whose kernels are built."""

import contextlib
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import wait_until
from support.compiler import Compiler
from support.processes import descendants, frozen, is_running, memory_of
from support.serving import X, Y, add_one, assert_fails, ready_worker, result
from support.wire import Connection, adder, floats, operand

pytestmark = pytest.mark.usefixtures("needs_pocl")

SQUARES = floats(1, 4, 9, 16)
VECTOR = {"kind": "KIND_READ", "operand": operand(data=X)}
SCALAR = {"kind": "KIND_RETURN", "operand": {"type": "TYPE_F32"}}
DOT = {"routine": "dot", "arguments": [VECTOR, VECTOR, SCALAR]}


@pytest.fixture(params=["pocl", "nvidia"])
def compiler(request, tmp_path):
    return Compiler(tmp_path / "compiler", as_nvidia=request.param == "nvidia")


def only(driver):
    return pytest.mark.parametrize("compiler", [driver], indirect=True)


@pytest.fixture
def start(start_daemon, compiler, tmp_path):
    return lambda config="": start_daemon(
        cache_dir=tmp_path / "cache", env=compiler.env, config=config
    )


def on_itself(op):
    """The graph y = op(x, x)."""
    graph = adder()
    graph["blocks"][0]["nodes"][0] |= {"op": op, "inputs": [1, 1]}
    return graph


def chain(ops):
    """The graph that applies operators of one input in turn."""
    (block,) = adder()["blocks"]
    block["nodes"] = [
        {"op": op, "opset": 17, "inputs": [value], "outputs": [value + 1]}
        for value, op in enumerate(ops, 1)
    ]
    block["outputs"][0]["value"] = len(ops) + 1
    return {"value_count": len(ops) + 1, "blocks": [block]}


def submit_new(client, op, handle=2):
    client.load(handle, graph=on_itself(op))
    client.send(submit={"handle": 100 + handle, **add_one(handle)})


def warm_up(client):
    client.load(1)
    assert result(client.job(**add_one())) == Y


def compiler_processes(client):
    return [pid for pid in descendants(ready_worker(client).pid) if is_running(pid)]


def test_a_warm_job_runs_while_a_kernel_is_compiled(start, compiler):
    daemon = start()
    with Connection(daemon.socket) as warm, Connection(daemon.socket) as cold:
        warm_up(warm)
        compiler.forget()
        compiler.gate.touch()
        submit_new(cold, "Mul")
        compiler.await_calls(1)
        assert result(warm.job(**add_one())) == Y
        compiler.gate.unlink()
        assert result(cold.receive("completion")) == SQUARES
    assert compiler.names() == {"cld-compiler"}


def test_clblast_is_compiled_in_a_compiler_process_and_kept_on_disk(start, compiler):
    for expected in [{"cld-compiler"}, set()]:
        compiler.forget()
        daemon = start()
        with Connection(daemon.socket) as client:
            done = client.job(blas=DOT)
        assert result(done) == floats(30)
        assert compiler.names() == expected
        daemon.stop()


@only("nvidia")
def test_a_compiler_process_loads_a_cached_binary_only_if_the_driver_has_lost_it(
    start, compiler, tmp_path
):
    def run_once(config=""):
        compiler.forget()
        daemon = start(config)
        with Connection(daemon.socket) as client:
            warm_up(client)
            seen = ready_worker(client).counters.compilations, len(compiler_processes(client))
        daemon.stop()
        return *seen, [name for name, _ in compiler.calls()]

    assert run_once() == (1, 1, ["cld-compiler"] * 2)
    assert run_once() == (0, 0, [])
    shutil.rmtree(tmp_path / "cache" / "nvidia")
    assert run_once() == (0, 1, ["cld-compiler"])
    assert run_once() == (0, 0, [])

    (tmp_path / "cache" / "nvidia" / "newer").write_bytes(bytes(2 << 20))
    daemon = start("cache_size = 1M")
    wait_until(lambda: not (tmp_path / "cache" / "nvidia" / "newer").exists(), "the eviction")
    daemon.stop()
    assert run_once() == (0, 1, ["cld-compiler"])


def test_the_worker_compiles_if_no_compiler_process_gets_a_context(start, compiler):
    compiler.no_context.touch()
    daemon = start()
    with Connection(daemon.socket) as client:
        warm_up(client)
        submit_new(client, "Mul")
        assert result(client.receive("completion")) == SQUARES
    assert compiler.names() == {"cld-worker"}
    assert "compiling in the worker" in daemon.log


@only("nvidia")
def test_builds_share_one_compiler_process_and_are_tried_again_if_it_dies(start, compiler):
    daemon = start()
    compiler.gate.touch()
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        submit_new(first, "Mul")
        submit_new(second, "Sub")
        (process,) = set(compiler.await_calls(2))
        os.kill(process, signal.SIGKILL)
        compiler.gate.unlink()
        assert result(first.receive("completion")) == SQUARES
        assert result(second.receive("completion")) == floats(0, 0, 0, 0)
    assert compiler.names() == {"cld-compiler"}


@only("nvidia")
@pytest.mark.parametrize(("priority", "processes"), [("PRIORITY_NORMAL", 2), ("PRIORITY_HIGH", 1)])
def test_a_large_gpu_gets_further_compiler_processes_unless_urgent_jobs_run(
    start, compiler, priority, processes
):
    compiler.env["CLD_AS_NVIDIA"] = "80"
    daemon = start("interpreter = never")
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        first.load(1)
        assert result(first.job(priority=priority, **add_one())) == Y
        compiler.forget()
        compiler.gate.touch()
        submit_new(first, "Mul")
        submit_new(second, "Sub")
        assert len(set(compiler.await_calls(2))) == processes
        compiler.gate.unlink()
        assert result(first.receive("completion")) == SQUARES
        assert result(second.receive("completion")) == floats(0, 0, 0, 0)


@only("pocl")
def test_a_compiler_process_that_dies_fails_its_own_build_alone(start, compiler):
    daemon = start()
    compiler.gate.touch()
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        submit_new(first, "Sub")
        (process,) = compiler.await_calls(1)
        submit_new(second, "Mul")
        compiler.await_calls(2)
        os.kill(process, signal.SIGKILL)
        assert_fails(first.receive("completion"), "INTERNAL", "the compiler died of signal 9")
        compiler.gate.unlink()
        assert result(second.receive("completion")) == SQUARES
        assert result(first.job(**add_one(2))) == floats(0, 0, 0, 0)
        assert ready_worker(first).restarts == 0


@only("pocl")
def test_a_build_that_takes_too_much_memory_fails_alone(start, compiler):
    daemon = start()
    with Connection(daemon.socket) as client:
        compiler.hog.touch()
        submit_new(client, "Mul")
        assert_fails(client.receive("completion"), "OVER_QUOTA", "MiB of memory for one kernel")
        compiler.hog.unlink()
        assert result(client.job(**add_one(2))) == SQUARES
        assert ready_worker(client).restarts == 0


@only("nvidia")
def test_on_a_large_gpu_a_compiler_process_gets_the_memory_of_one_build(start, compiler):
    compiler.env["CLD_AS_NVIDIA"] = "80"
    daemon = start("interpreter = never")
    with Connection(daemon.socket) as client, ThreadPoolExecutor() as threads:
        worker, peak = ready_worker(client).pid, 0
        compiler.hog.touch()
        submit_new(client, "Mul")
        completion = threads.submit(client.receive, "completion")
        while not completion.done():
            with contextlib.suppress(OSError):  # The process has just been ended.
                peak = max([peak, *(memory_of([pid]) for pid in descendants(worker))])
            time.sleep(0.02)
    limit = int(re.search(r"(\d+) MiB of memory for one kernel", completion.result().message)[1])
    assert 0.5 < peak / (limit << 20) < 1.5


@only("pocl")
def test_a_compiler_process_that_hangs_is_ended(start, compiler):
    daemon = start("hang = 5s")
    compiler.gate.touch()
    with Connection(daemon.socket) as client:
        submit_new(client, "Mul")
        (process,) = compiler.await_calls(1)
        with frozen(process):
            assert_fails(client.receive("completion"), "INTERNAL", "the compiler hung")
            assert not is_running(process)


@only("nvidia")
def test_an_account_with_endless_builds_leaves_a_compiler_to_another(
    start, compiler, tmp_path_factory
):
    greedy_socket = tmp_path_factory.mktemp("t") / "s"
    daemon = start(f"[tenant greedy]\nsocket = {greedy_socket}")
    compiler.gate.write_text("sqrt(")
    with contextlib.ExitStack() as stack:
        for count in range(1, 17):
            greedy = stack.enter_context(Connection(greedy_socket))
            greedy.load(1, graph=chain(["Sqrt"] * count))
            greedy.send(submit={"handle": 2, **add_one()})
        compiler.await_calls(2)
        with Connection(daemon.socket) as modest:
            warm_up(modest)
            assert ready_worker(modest).counters.compilations == 1


@only("nvidia")
def test_an_idle_compiler_process_ends_and_the_next_build_starts_another(start, compiler):
    daemon = start()
    with Connection(daemon.socket) as client:
        warm_up(client)
        wait_until(lambda: not compiler_processes(client), "the compiler process to end")
        submit_new(client, "Mul")
        assert result(client.receive("completion")) == SQUARES
    assert compiler.names() == {"cld-compiler"}
    assert len({pid for _, pid in compiler.calls()}) == 2


@only("nvidia")
def test_beside_urgent_jobs_a_compiler_process_ends_only_when_nothing_is_allocated(start):
    daemon = start()
    with Connection(daemon.socket) as client:
        client.load(1)
        assert result(client.job(blas=DOT)) == floats(30)
        assert result(client.job(priority="PRIORITY_HIGH", **add_one())) == Y
        idle = compiler_processes(client)
        end = time.monotonic() + 11  # Past the 8 s of idleness, and the 2 s between two checks.
        while time.monotonic() < end:
            assert result(client.job(blas=DOT)) == floats(30)
            time.sleep(0.05)
        assert compiler_processes(client) == idle != []
        wait_until(lambda: not compiler_processes(client), "the compiler process to end")


@only("nvidia")
def test_doctor_sees_that_a_gpu_works_on_without_its_cache(start, compiler):
    daemon = start()
    with Connection(daemon.socket) as client:
        warm_up(client)
    shutil.rmtree(daemon.cache_dir)
    daemon.cache_dir.touch()
    done = daemon.cldctl("doctor", check=False)
    assert "it builds a new kernel" in done.stdout
    assert "cannot save kernels in the daemon's cache folder (Not a directory)" in done.stdout
    assert done.returncode == 1


@only("pocl")
def test_a_compiler_process_keeps_no_file_or_library_of_a_finished_build(start, compiler):
    daemon = start()
    with Connection(daemon.socket) as client:
        warm_up(client)
        (process,) = compiler.await_calls(1)
        folder = Path(f"/proc/{process}/fd/3").resolve(strict=True)
        assert list(folder.iterdir()) == []
        assert str(folder) not in Path(f"/proc/{process}/maps").read_text()


@only("pocl")
def test_compiler_processes_end_with_their_worker(start, compiler):
    daemon = start()
    compiler.gate.touch()
    with Connection(daemon.socket) as client:
        submit_new(client, "Mul")
        (process,) = compiler.await_calls(1)
        scratch = Path(f"/proc/{process}/fd/3").resolve().parent
    daemon.stop()
    wait_until(lambda: not is_running(process), "the compiler process to end")
    assert not scratch.exists()
