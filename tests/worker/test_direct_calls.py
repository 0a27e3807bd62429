"""On PoCL, a small warm job runs on the worker's own thread, and gives what the driver would."""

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
def test_other_jobs_go_through_the_driver(watched, tmp_path, config, count):
    x = np.arange(count) % 50
    with watched(config) as client:
        open_name(client, 1, "model")
        for _ in range(2):
            completion, launched = run(client, tmp_path, x)
            assert launched
            np.testing.assert_allclose(array_of(completion), expected(x), atol=1e-5)
