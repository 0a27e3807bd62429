"""A daemon whose driver fails, or whose cache folder is full or read-only."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import find_program, preloading, wait_until
from support.inference import RefusedError, parse_model, range_error, run_model
from support.named import array_of, numbers, open_name, publish, run_of, with_weights
from support.serving import assert_serves, ready_worker
from support.wire import Connection, status_of

W, X = numbers(64, 64), numbers(8, 64)
MODEL = with_weights(
    "g (float[N, 64] x) => (float[N, 64] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, w) }", w=W
)
Y = np.maximum(X @ W, 0) @ W


@pytest.fixture
def faulty(start_daemon, tmp_path):
    """Starts a daemon whose driver obeys the files in `tmp_path`."""
    env = {**preloading("faulty_driver"), "CLD_FAULTS": str(tmp_path)}
    return lambda config="": start_daemon(env=env, config=f"keep_warm = 0\n{config}")


@pytest.mark.parametrize("kernels", ["auto", "gpu"])
@pytest.mark.parametrize("call", ["clCreateBuffer", "clEnqueueNDRangeKernel"])
def test_any_allocation_can_fail_and_costs_at_most_its_job(faulty, tmp_path, call, kernels):
    daemon = faulty(f"kernels = {kernels}\nmatmul = native")
    with Connection(daemon.socket) as observer:
        ready_worker(observer)
        for successes in itertools.count():
            publish(daemon, "model", MODEL, "--batching", "off")
            with Connection(daemon.socket) as client:
                open_name(client, 1, "model")
                (tmp_path / call).write_bytes(bytes(successes))
                first = client.job(**run_of(x=X))
                reached = not (tmp_path / call).exists()
                (tmp_path / call).unlink(missing_ok=True)
                if status_of(first) != "NO_MEMORY" or not reached:
                    assert range_error(array_of(first), Y) <= 1e-6
                assert range_error(array_of(client.job(**run_of(x=X))), Y) <= 1e-6
            daemon.cldctl("unload", "model")
            wait_until(lambda: ready_worker(observer).counters.memory == 0, "memory to be freed")
            if not reached:
                break
    assert successes > 0


def test_a_device_that_reports_a_fault_gets_a_new_worker(faulty, tmp_path):
    daemon = faulty()
    (tmp_path / "clWaitForEvents").touch()
    assert_serves(daemon)
    assert "CL_OUT_OF_RESOURCES" in daemon.log
    assert daemon.status()["workers"][0]["restarts"] == 1


@pytest.fixture
def small_disk(tmp_path):
    """A folder of 8 MiB, and a way to run commands where that is mounted."""
    script = f"mount -t tmpfs -o size=8M none {tmp_path} && echo mounted && read"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script + " line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no private mounts")
        inside = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield (
            Path(f"/proc/{holder.pid}/root{tmp_path}"),
            lambda *words: subprocess.run([*inside, *words], capture_output=True, text=True),
        )


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(9 << 20))


def test_a_full_cache_stops_only_what_must_be_compiled(start_daemon, small_disk):
    folder, _ = small_disk
    daemon = start_daemon(cache_dir=folder)
    assert_serves(daemon)
    fill(folder)
    assert_serves(daemon)
    new = parse_model("g (float[8, 64] x) => (float[8, 64] y) { y = Neg(x) }")
    with pytest.raises(RefusedError, match="cache folder is full"):
        run_model(daemon, new, {"x": X})
    (folder / "filler").unlink()
    np.testing.assert_array_equal(run_model(daemon, new, {"x": X})[0], -X)
    assert daemon.status()["workers"][0]["restarts"] == 0


def test_a_read_only_cache_is_named_at_the_start(small_disk, tmp_path):
    _, inside = small_disk
    assert inside("mount", "-o", "remount,ro,bind", tmp_path).returncode == 0
    result = inside(find_program("cld"), "--cache-dir", tmp_path, "--socket", f"{tmp_path}.sock")
    assert result.returncode == 1
    assert f"cannot use the cache folder {tmp_path}: Read-only file system" in result.stderr


def test_a_cache_that_turns_read_only_stops_only_what_must_be_compiled(
    start_daemon, small_disk, tmp_path
):
    folder, inside = small_disk
    daemon = start_daemon(cache_dir=folder)
    assert_serves(daemon)
    assert inside("mount", "-o", "remount,ro,bind", tmp_path).returncode == 0
    assert_serves(daemon)
    with pytest.raises(RefusedError, match="cache folder is read-only"):
        run_model(daemon, MODEL, {"x": X})
    assert daemon.status()["workers"][0]["restarts"] == 0
