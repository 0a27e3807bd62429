"""Loops that append to a sequence, as TorchScript's exports do: their results, and their plans."""

import numpy as np
import pytest
from nodes import floats, run_onnx_runtime

from support.inference import RefusedError, parse_model, range_error, run_model

X = floats(7, 3)
APPEND = "after = SequenceInsert(before, w)"
STACK = "y = ConcatFromSequence<axis = 0, new_axis = 1>(all)"
JOIN = "y = ConcatFromSequence<axis = 0>(all)"
UNTIL_N = {"trips": "most", "on": "next = Add(i, one)  on = Less(next, n)"}  # A condition on data.


def program(body, end=STACK, trips="n", on="on = Identity(go)", start="SequenceEmpty()"):
    """A loop that takes `v` to `w` and `before` to `after`. Only the device knows `n`."""
    return parse_model(f"""g (float[7, 3] x, int64 n) => (float[] y)
        <bool yes = {{1}}, int64 zero = {{0}}, int64 one = {{1}}, int64 three = {{3}},
         int64 seven = {{7}}, int64 last = {{-1}}, int64[1] first = {{0}}, float half = {{0.5}},
         int64 most = {{9223372036854775807}}> {{
        rows = SplitToSequence<keepdims = 0>(x)  v0 = SequenceAt(rows, zero)  start = {start}
        v1, all = Loop({trips}, yes, v0, start) <body = b (
            int64 i, bool go, float[] v, seq(float[]) before
        ) => (bool on, float[] w, seq(float[]) after) {{
            at = Mod(i, seven)  row = SequenceAt(rows, at)  less = Mul(v, half)  w = Add(less, row)
            {body}  {on} }}>
        {end} }}""")


def inner_loop(trips):
    return f"""after = Loop({trips}, yes, before) <body = c (int64 j, bool c_go, seq(float[]) s)
        => (bool c_on, seq(float[]) t) {{
        c_on = Identity(c_go)  f = Cast<to = 1>(j)  u = Add(w, f)  t = SequenceInsert(s, u) }}>"""


SOME_TRIPS = """rest = Mod(i, three)  skips = Equal(rest, zero)
    after = If(skips) <then_branch = t () => (seq(float[]) same) { same = Identity(before) },
        else_branch = e () => (seq(float[]) more) { more = SequenceInsert(before, w) }>"""

LOOPS = {
    "a counted loop": program(APPEND),
    "two items a trip, after others": program(
        "m = SequenceInsert(before, w)  after = SequenceInsert(m, row)",
        "long = SequenceErase(all, one)  y = ConcatFromSequence<axis = 0>(long)",
        start="SequenceConstruct(v0, v0)",
    ),
    "a condition on the length": program(
        APPEND, trips="most", on="length = SequenceLength(after)  on = Less(length, n)"
    ),
    "a condition on data": program(APPEND, **UNTIL_N),
    "an item in some trips": program(SOME_TRIPS, **UNTIL_N),
    "a loop in a loop": program(inner_loop("seven")),
}

# The trips share their plans here too, but what follows the loop has a piece for each item.
UNLIKE_ITEMS = program(
    "end = Unsqueeze(at, first)  top = Slice(x, first, end)  after = SequenceInsert(before, top)",
    JOIN,
    **UNTIL_N,
)
OTHERS = {
    "items of different shapes": UNLIKE_ITEMS,
    "a body that reads what it has appended": program(
        "old = SequenceAt(before, last)  sum = Add(old, w)  after = SequenceInsert(before, sum)",
        **UNTIL_N,
        start="SequenceConstruct(v0)",
    ),
    "a loop in stages in another": program(inner_loop("at"), **UNTIL_N),
    "a body that erases": program(
        "m = SequenceInsert(before, w)  after = SequenceErase(m, zero)",
        start="SequenceConstruct(v0, v0)",
    ),
    "a sequence that passes through": program(
        "after = Identity(before)", **UNTIL_N, start="Identity(rows)"
    ),
}


def plans_for(daemon, model, trips):
    """Checks the result, and returns the number of plans that the job has made."""
    feeds = {"x": X, "n": np.array(trips)}
    before = daemon.status()["workers"][0]["plans"]
    (y,) = run_model(daemon, model, feeds)
    assert range_error(y, run_onnx_runtime(model, feeds)[0]) < 1e-6
    return daemon.status()["workers"][0]["plans"] - before


@pytest.mark.parametrize("name", LOOPS)
def test_more_trips_make_only_the_plans_around_the_loop(daemon, name):
    plans_for(daemon, LOOPS[name], 20)
    assert plans_for(daemon, LOOPS[name], 200) <= 6


@pytest.mark.parametrize("name", OTHERS)
def test_like_onnx_runtime(daemon, name):
    plans_for(daemon, OTHERS[name], 12)


def test_a_gpu_stacks_items_that_are_no_whole_vectors(gpu_kernels):
    plans_for(gpu_kernels, UNLIKE_ITEMS, 4)


@pytest.mark.parametrize(
    ("name", "trips"), [("a counted loop", 70_000), ("a condition on data", 5000)]
)
def test_the_trips_have_no_limit(daemon, name, trips):
    feeds = {"x": X, "n": np.array(trips)}
    (y,) = run_model(daemon, LOOPS[name], feeds)
    assert y.shape == (trips, 3)
    np.testing.assert_allclose(y[1:], y[:-1] / 2 + X[np.arange(1, trips) % 7], atol=1e-6)


def test_a_position_is_checked_on_the_device(daemon):
    model = program("beyond = SequenceAt(rows, i)  after = SequenceInsert(before, beyond)")
    with pytest.raises(RefusedError, match="index 7 is out of range"):
        run_model(daemon, model, {"x": X, "n": np.array(9)})
