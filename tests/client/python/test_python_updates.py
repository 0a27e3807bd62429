"""Scatters that update a resident tensor in place."""

import numpy as np
import pytest
from python_package import cld, connect

STATE = np.arange(80 * 6, dtype=np.float32).reshape(80, 2, 3)


def updater(client, finish):
    """Writes `rows` at `places` of `state`, and lets `finish` add outputs."""
    graph = client.graph()
    state = graph.input("state", shape=[None, 2, 3])
    places, rows = graph.input("places", np.int64, [None, 1]), graph.input("rows")
    finish(graph, state, graph.op("ScatterND", state, places, rows), places, rows)
    return graph.load()


def plain(graph, state, updated, places, rows):
    graph.output("state", updated)


def chained(graph, state, updated, places, rows):
    graph.output("other", updated * 2)
    graph.output("state", graph.op("ScatterND", updated, places, rows + 1))


def reading_the_old(graph, state, updated, places, rows):
    graph.output("state", updated)
    graph.output("other", updated - state)


def forked(graph, state, updated, places, rows):
    doubled = state * 2
    graph.output("state", graph.op("ScatterND", doubled, places, rows))
    graph.output("other", graph.op("ScatterND", doubled, places + 1, rows))


def scattered(state, places, rows):
    state = state.copy()
    for place, row in zip(places[:, 0], rows, strict=True):
        state[place] = row
    return state


def draw(count):
    random = np.random.default_rng(count)
    return random.integers(0, 79, (count, 1)), random.normal(size=(count, 2, 3)).astype(np.float32)


EXPECTED = {
    plain: lambda p, r: (scattered(STATE, p, r), None),
    chained: lambda p, r: (scattered(STATE, p, r + 1), scattered(STATE, p, r) * 2),
    reading_the_old: lambda p, r: (scattered(STATE, p, r), scattered(STATE, p, r) - STATE),
    forked: lambda p, r: (scattered(STATE * 2, p, r), scattered(STATE * 2, p + 1, r)),
}


@pytest.mark.parametrize("finish", EXPECTED)
def test_results_do_not_depend_on_where_they_go(any_kernels, finish):
    client = connect(any_kernels)
    program = updater(client, finish)
    for count in [20, 70]:  # Both repeat places, and the second needs votes.
        places, rows = draw(count)
        state, other = EXPECTED[finish](places, rows)
        tensor, feed = client.tensor(STATE), {"places": places, "rows": rows}
        apart = program.run({"state": tensor, **feed})
        np.testing.assert_array_equal(tensor.read(), STATE)
        together = program.run({"state": tensor, **feed}, {"state": tensor})
        for results in [apart, {**together, "state": tensor.read()}]:
            np.testing.assert_array_equal(results["state"], state)
            np.testing.assert_array_equal(results.get("other"), other)


@pytest.mark.parametrize(
    ("finish", "in_place"), [(plain, True), (chained, True), (reading_the_old, False)]
)
def test_the_plan_copies_only_what_is_read_later(daemon, finish, in_place):
    shapes = {"state": STATE.shape, "places": [20, 1], "rows": [20, 2, 3]}
    plan = updater(connect(daemon), finish).explain(shapes, plan=True)
    assert ("updates input0" in plan, " copy " not in plan) == (in_place, in_place)


@pytest.mark.parametrize("divides", [False, True])
def test_a_gpu_scatters_from_the_kernel_that_computes_the_updates(gpu_kernels, divides):
    client = connect(gpu_kernels)
    graph = client.graph()
    x, places = graph.input("x", shape=[20, 4, 3]), graph.input("places", np.int64, [20, 1])
    whole = x / (x * x).sum([1, 2], keepdims=True) if divides else x * 2
    rows = graph.op("Slice", whole, [1], [3], [1])
    graph.output("state", graph.op("ScatterND", graph.input("state"), places, rows))
    graph.output("whole", whole)
    program, tensor = graph.load(), client.tensor(STATE)
    feed = {"x": STATE[:40].reshape(20, 4, 3), "places": draw(20)[0]}
    whole = program.run({**feed, "state": tensor}, {"state": tensor})["whole"]
    expected = scattered(STATE, feed["places"], whole[:, 1:3])
    np.testing.assert_array_equal(tensor.read(), expected)
    assert " scatter " not in program.explain(
        {"state": STATE.shape, "x": [20, 4, 3], "places": [20, 1]}, plan=True
    )

    feed["places"][3] = 80
    with pytest.raises(cld.InvalidError):
        program.run({**feed, "x": -feed["x"], "state": tensor}, {"state": tensor})
    np.testing.assert_array_equal(tensor.read(), expected)


def test_a_bad_index_changes_nothing(daemon):
    client = connect(daemon)
    tensor, (places, rows) = client.tensor(STATE), draw(20)
    places[7] = 80
    with pytest.raises(cld.InvalidError, match="80"):
        updater(client, plain).run(
            {"state": tensor, "places": places, "rows": rows}, {"state": tensor}
        )
    np.testing.assert_array_equal(tensor.read(), STATE)


def test_a_tensor_that_is_bound_twice_is_read_as_it_was(daemon):
    client = connect(daemon)
    tensor, places = client.tensor(STATE), np.arange(80)[::-1, None]
    updater(client, plain).run(
        {"state": tensor, "places": places, "rows": tensor}, {"state": tensor}
    )
    np.testing.assert_array_equal(tensor.read(), STATE[::-1])


def test_a_tensor_that_fills_the_quota_can_be_updated(start_daemon):
    client = connect(start_daemon(config="[everyone]\ndevice_memory = 8M"))
    tensor, (places, rows) = client.zeros([250_000, 2, 3]), draw(20)
    updater(client, plain).run({"state": tensor, "places": places, "rows": rows}, {"state": tensor})
    np.testing.assert_array_equal(tensor.read()[:80], scattered(STATE * 0, places, rows))


def test_a_growing_cache_needs_a_plan_for_each_bucket_of_lengths(daemon):
    client = connect(daemon)
    graph = client.graph()
    past, token = graph.input("past", shape=[2, None, 4]), graph.input("token", shape=[2, 1, 4])
    graph.output("present", graph.op("Concat", past, token, axis=1))
    program, whole = graph.load(), np.arange(2 * 132 * 4, dtype=np.float32).reshape(2, 132, 4)
    cache = client.zeros([2, 124, 4], resizable=True)
    cache.write(whole[:, :124])
    before = daemon.status()["workers"][0]["plans"]
    for length in range(124, 132):
        program.run({"past": cache, "token": whole[:, length, None]}, {"present": cache})
        np.testing.assert_array_equal(cache.read(), whole[:, : length + 1])
    assert daemon.status()["workers"][0]["plans"] == before + 2
