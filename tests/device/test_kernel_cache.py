"""The cache of compiled kernels, and the measurements behind `matmul = auto`."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from support import find_program, wait_until
from support.inference import RefusedError, parse_model, range_error, run_model

MODEL = parse_model("""two_kernels (float[N, 20] x) => (float[N, 20] y, float[N, 20] z) {
                           y = Softmax(x)  z = Neg(x) }""")
X = np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 20)


def run_once(start_daemon, folder, config="", **options):
    """The counters of a daemon's whole life, and its log."""
    daemon = start_daemon(cache_dir=folder, config=f"{config}\ninterpreter = never", **options)
    for x in [X, X[:2]]:
        y, z = run_model(daemon, MODEL, {"x": x})
        np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
        np.testing.assert_array_equal(z, -x)
    (worker,) = daemon.status()["workers"]
    daemon.stop()
    return (worker["compilations"], worker["cache_loads"]), daemon.log


def entries(folder):
    return sorted((folder / "programs").iterdir())


def test_a_restart_compiles_nothing_and_damage_is_mended(start_daemon, tmp_path):
    assert run_once(start_daemon, tmp_path)[0] == (2, 0)
    assert run_once(start_daemon, tmp_path)[0] == (0, 2)
    assert not list(tmp_path.glob("worker-*"))

    first, second = entries(tmp_path)
    whole = first.read_bytes()
    flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    for damaged in [flipped, whole[: len(whole) // 2], b"", second.read_bytes()]:
        first.write_bytes(damaged)
        counts, log = run_once(start_daemon, tmp_path)
        assert counts == (1, 1)
        assert f"{first.name} is damaged" in log
    assert run_once(start_daemon, tmp_path)[0] == (0, 2)


def test_the_cache_stays_within_its_limit(start_daemon, tmp_path):
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs" / "old").write_bytes(bytes(1 << 20))
    (tmp_path / "worker-crashed" / "files").mkdir(parents=True)
    run_once(start_daemon, tmp_path, config="cache_size = 1M")
    assert len(entries(tmp_path)) == 2
    assert not (tmp_path / "programs" / "old").exists()
    assert not (tmp_path / "worker-crashed").exists()


def run_new(daemon, op, expected):
    model = parse_model(f"g (float[3, 20] x) => (float[3, 20] y) {{ y = {op}(x) }}")
    np.testing.assert_array_equal(run_model(daemon, model, {"x": X})[0], expected(X))


def test_folders_that_are_removed_under_a_daemon_are_made_again(start_daemon, tmp_path):
    cache, temporary = tmp_path / "home" / "cache", tmp_path / "tmp"
    temporary.mkdir()
    daemon = start_daemon(cache_dir=cache, env={"TMPDIR": str(temporary)})
    run_new(daemon, "Neg", np.negative)
    shutil.rmtree(cache.parent)
    run_new(daemon, "Abs", np.abs)
    assert len(entries(cache)) == 1
    (scratch,) = temporary.glob("cld-scratch-*")
    shutil.rmtree(scratch)
    run_new(daemon, "Floor", np.floor)
    run_new(daemon, "Neg", np.negative)
    assert len(entries(cache)) == 2
    assert daemon.status()["workers"][0]["restarts"] == 0
    daemon.stop()
    assert not list(temporary.glob("cld-scratch-*"))


@pytest.mark.usefixtures("needs_pocl")
def test_a_cache_folder_that_cannot_be_made_again_is_named(start_daemon, tmp_path):
    cache = tmp_path / "cache"
    daemon = start_daemon(cache_dir=cache)
    run_new(daemon, "Neg", np.negative)
    shutil.rmtree(cache)
    cache.touch()
    with pytest.raises(RefusedError, match=re.escape(f"cache folder {cache}: Not a directory")):
        run_new(daemon, "Abs", np.abs)
    run_new(daemon, "Neg", np.negative)
    cache.unlink()
    run_new(daemon, "Abs", np.abs)


def test_another_client_is_served_while_one_compiles(start_daemon, tmp_path):
    daemon = start_daemon(cache_dir=None)
    run_model(daemon, MODEL, {"x": X})
    # Each output is a kernel of its own, as it adds a different number of terms.
    nodes = "\n".join(f"y{n} = Sum({', '.join(['x'] * n)})" for n in range(2, 150))
    outputs = ", ".join(f"float[4] y{n}" for n in range(2, 150))
    path = tmp_path / "slow.onnx"
    path.write_bytes(
        parse_model(f"slow (float[4] x) => ({outputs}) {{ {nodes} }}").SerializeToString()
    )
    command = [find_program("cldctl"), "bench", path]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.DEVNULL) as slow:
        try:
            wait_until(lambda: daemon.status()["workers"][0]["compilations"] > 2)
            np.testing.assert_array_equal(run_model(daemon, MODEL, {"x": X[:2]})[1], -X[:2])
            assert daemon.status()["workers"][0]["compilations"] < 150
        finally:
            slow.kill()


def test_auto_times_the_candidates_after_the_job_and_remembers(start_daemon, untuned_cache):
    model = parse_model("product (float[256, 256] a) => (float[256, 256] y) { y = MatMul(a, a) }")
    a = np.random.default_rng(0).uniform(-1, 1, (256, 256)).astype(np.float32)
    daemon = start_daemon(cache_dir=untuned_cache, config="kernels = gpu")
    assert range_error(run_model(daemon, model, {"a": a})[0], a @ a) <= 1e-6
    assert "CLBlast" not in daemon.log
    wait_until(lambda: daemon.status()["workers"][0]["measurements"] == 1, "the measurement")
    assert re.search("ms, CLBlast .* ms, 128 x 128 .* ms, 64 x 64", daemon.log)
    assert range_error(run_model(daemon, model, {"a": a})[0], a @ a) <= 1e-6
    daemon.stop()

    daemon = start_daemon(cache_dir=untuned_cache, config="kernels = gpu")
    assert range_error(run_model(daemon, model, {"a": a})[0], a @ a) <= 1e-6
    wait_until(lambda: not daemon.status()["workers"][0]["unmeasured"], "the tuner")
    assert daemon.status()["workers"][0]["measurements"] == 0
