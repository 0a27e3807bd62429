"""On PoCL, the worker calls a warm job's kernels itself, and gives what the driver would."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import preloading
from support.named import array_of, numbers, open_name, publish, run_of, with_weights
from support.wire import Connection, status_of

pytestmark = pytest.mark.usefixtures("needs_pocl")

TABLE, W = numbers(50, 40), numbers(40, 40)
# A checked index, a product in several work-groups, and a scatter in three rounds.
MODEL = with_weights(
    """g (int64[N] x) => (float[] y) {
        rows = Gather(table, x)
        mixed = MatMul(rows, w)
        at = Unsqueeze(x, one)
        y = ScatterND(table, at, mixed) }""",
    table=TABLE,
    w=W,
    one=np.array([1]),
)


def expected(x):
    y = TABLE.copy()
    y[x] = TABLE[x] @ W
    return y


@pytest.fixture
def watched(start_daemon, tmp_path):
    """Serves MODEL on a driver that counts its launches, and gives a connection."""

    def start(config=""):
        env = {**preloading("faulty_driver"), "CLD_FAULTS": str(tmp_path)}
        daemon = start_daemon(env=env, config=f"interpreter = never\n{config}")
        publish(daemon, "model", MODEL)
        return Connection(daemon.socket)

    return start


def run(client, folder, x, **options):
    """A job's Completion, and whether the driver has launched anything for it."""
    launches, plenty = folder / "clEnqueueNDRangeKernel", 1000
    launches.write_bytes(bytes(plenty))
    completion = client.job(run=run_of(x=x)["run"] | options)
    return completion, launches.stat().st_size < plenty


def test_direct_calls_and_launches_take_turns(watched, tmp_path):
    with watched() as client:
        open_name(client, 1, "model")
        for turn, profile in enumerate([False, False, True, False, True, False]):
            x = np.random.default_rng(turn).permutation(50)[:45]
            completion, launched = run(client, tmp_path, x, profile=profile)
            assert launched == (profile or turn == 0)
            np.testing.assert_allclose(array_of(completion), expected(x), atol=1e-5)
        x[7] = 50
        completion, launched = run(client, tmp_path, x)
        assert (status_of(completion), launched) == ("INVALID", False)


@pytest.mark.parametrize(("config", "count"), [("kernels = portable", 45), ("", 100_000)])
def test_only_portable_kernels_keep_to_the_driver(watched, tmp_path, config, count):
    x = np.arange(count) % 50
    with watched(config) as client:
        open_name(client, 1, "model")
        for turn in range(2):
            completion, launched = run(client, tmp_path, x)
            assert launched == (turn == 0 or bool(config))
            np.testing.assert_allclose(array_of(completion), expected(x), atol=1e-5)


def test_calls_that_cannot_be_enqueued_cost_only_their_job(watched, tmp_path):
    x = np.arange(100_000) % 50
    with watched() as client:
        open_name(client, 1, "model")
        first = array_of(client.job(**run_of(x=x)))
        (tmp_path / "clEnqueueNativeKernel").touch()
        assert status_of(client.job(**run_of(x=x))) == "NO_MEMORY"
        np.testing.assert_array_equal(array_of(client.job(**run_of(x=x))), first)


def test_threads_share_long_chains_of_calls_among_jobs_that_overtake_each_other(start_daemon):
    """Every row of a trip's result needs all work-groups of the trip before."""
    turn = np.linalg.qr(numbers(96, 96))[0].astype(np.float32)
    model = with_weights(
        """g (float[96, 96] x) => (float[] y) {
            z = Loop(trips, , x) <body = trip (int64 n, bool c, float[] a) => (bool d, float[] b) {
                d = Identity(c) t = Transpose(a) b = MatMul(t, turn) }>
            y = ReduceSum(z, axes) }""",
        axes=np.array([0]),
        trips=np.array(300),
        turn=turn,
    )
    daemon = start_daemon(config="interpreter = never\nmatmul = native")
    publish(daemon, "model", model, "--batching", "off")

    def serve(priority):
        x = numbers(96, 96, seed=len(priority))
        power = np.linalg.matrix_power(turn.astype(float), 150)
        with Connection(daemon.socket) as client:
            open_name(client, 1, "model")
            for _ in range(4):
                y = array_of(client.job(**run_of(x=x), priority=f"PRIORITY_{priority}"))
                np.testing.assert_allclose(y[0], (power.T @ x @ power).sum(0), atol=1e-3)

    with ThreadPoolExecutor() as threads:
        list(threads.map(serve, ["LOW", "NORMAL", "HIGH"]))
