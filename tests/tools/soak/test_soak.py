"""A short form of `./dev soak`. Leaks of host memory are left to the sanitized build."""

from tools.soak.soak import LEAST_SUCCESS, soak


def test_random_kills_lose_nothing_and_leave_nothing(start_daemon):
    daemon = start_daemon(config="keep_warm = 0")
    tally, footprints = soak(daemon, clients=8, seconds=6, kills=3, seed=1)
    assert tally.succeeded >= LEAST_SUCCESS * tally.jobs > 0
    assert tally.batched
    for before, after in footprints.values():
        assert after.descriptors == before.descriptors
