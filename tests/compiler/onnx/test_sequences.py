"""Sequences and optionals inside a graph, against ONNX Runtime."""

import re

import numpy as np
import pytest
from nodes import assert_like_onnx_runtime, floats, ints

from support.inference import RefusedError, parse_model, run_model

X = floats(5, 3)

# The body of a graph from float[5,3] x and int64[5] n to y. Only the device knows n.
GRAPHS = {
    "insert and erase": """
        s = SplitToSequence<keepdims=0>(x)
        first = SequenceAt(s, zero)
        t = SequenceInsert(s, first, minus_two)
        u = SequenceErase(t, one)
        v = SequenceErase(u)
        y = ConcatFromSequence<axis=-1, new_axis=1>(v)""",
    "two sequences grow from one": """
        a, b = Split<axis=1, num_outputs=2>(x)
        s = SequenceConstruct(x)
        with_a = SequenceInsert(s, a)
        with_b = SequenceInsert(s, b)
        p = ConcatFromSequence<axis=1>(with_a)
        q = ConcatFromSequence<axis=1>(with_b)
        r = ConcatFromSequence<axis=1>(s)
        y = Concat<axis=1>(p, q, r)""",
    "PyTorch's unbind": """
        s = SplitToSequence<axis=1, keepdims=0>(x, one)
        y = SequenceAt(s, two)""",
    "an empty item of other sizes": """
        none = Constant<value=float[0,0] {}>()
        s = SequenceConstruct(none, x)
        y = ConcatFromSequence<axis=0>(s)""",
    "a short last part": """
        s = SplitToSequence(x, two)
        length = SequenceLength(s)
        last = Sub(length, one)
        y = SequenceAt(s, last)""",
    "lengths and a position from the device": """
        e = Exp(x)
        s = SplitToSequence(e, n)
        at = ReduceMax<keepdims=0>(n)
        y = SequenceAt(s, at)""",
    "a map": """
        s = SplitToSequence(x, two)
        t = SequenceMap(s, s, x) <body = f (float[?,3] a, float[?,3] b, float[5,3] c)
                                           => (float[?,3] z) {
            p = Mul(a, b)
            z = Concat<axis=0>(p, c)
        }>
        y = ConcatFromSequence<axis=0>(t)""",
    "PyTorch's repeat_interleave": """
        counts = SplitToSequence(n)
        rows = SplitToSequence(x)
        none = SequenceEmpty()
        trips = SequenceLength(rows)
        all = Loop(trips, yes, none) <body = f (int64 i, bool go, seq(float[?,3]) before)
                                              => (bool on, seq(float[?,3]) after) {
            on = Identity(go)
            count = SequenceAt(counts, i)
            row = SequenceAt(rows, i)
            width = Shape<start=1>(row)
            shape = Concat<axis=0>(count, width)
            repeated = Expand(row, shape)
            after = SequenceInsert(before, repeated)
        }>
        y = ConcatFromSequence<axis=0>(all)""",
    "a loop of no trips": """
        s = SequenceConstruct(x)
        t, z = Loop(zero, yes, s) <body = f (int64 i, bool go, seq(float[5,3]) before)
                                          => (bool on, seq(float[5,3]) after, item) {
            on = Identity(go)
            after = SequenceInsert(before, x)
            item = SequenceAt(before, zero)
        }>
        kept = ConcatFromSequence<axis=0, new_axis=1>(t)
        y = Concat<axis=0>(kept, z)""",
    **{
        f"an optional through If, {condition}": f"""
        most = ReduceMax<keepdims=0>(n)
        holds = {condition}(most, one)
        maybe = If(holds) <
            then_branch = f () => (optional(seq(float[5,3])) a) {{
                s = SequenceConstruct(x, x)
                a = Optional(s)
            }},
            else_branch = g () => (optional(seq(float[5,3])) b) {{
                b = Optional<type: type_proto = seq(float[5,3])>()
            }}>
        same = Identity(maybe)
        has = OptionalHasElement(same)
        y = If(has) <
            then_branch = h () => (c) {{
                t = OptionalGetElement(same)
                c = ConcatFromSequence<axis=0>(t)
            }},
            else_branch = k () => (d) {{ d = Identity(x) }}>"""
        for condition in ["Greater", "Less"]
    },
}
INPUTS = {"x": X, "n": ints(1, 0, 2, 1, 1)}


def model_of(body):
    return parse_model(f"""g (float[5,3] x, int64[5] n) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 minus_two = {{-2}},
         bool yes = {{1}}> {{ {body} }}""")


@pytest.mark.parametrize("name", GRAPHS)
def test_like_onnx_runtime(daemon, name):
    assert_like_onnx_runtime(daemon, model_of(GRAPHS[name]), INPUTS)


REFUSALS = {
    "input 0 is a sequence, and only a tensor": "s = SequenceConstruct(x) y = Relu(s)",
    'output "y": it is a sequence': "y = SequenceConstruct(x)",
    'output "y": it is an empty optional': "y = Optional()",
    "an item is a sequence": "s = SequenceEmpty() y = SequenceInsert(s, s)",
    "input 0 is not a sequence": "y = SequenceLength(x)",
    "a sequence of f32 cannot hold i64": "s = SequenceConstruct(x, n) y = SequenceLength(s)",
    "position 1 is out of range for a sequence of 1": (
        "s = SequenceConstruct(x) y = SequenceAt(s, one)"
    ),
    "position -2 is out of range": "s = SequenceConstruct(x) y = SequenceInsert(s, x, minus_two)",
    "position -1 is out of range": "s = SequenceEmpty() y = SequenceErase(s)",
    "the sequence is empty": "s = SequenceEmpty() y = ConcatFromSequence<axis=0>(s)",
    "the optional is empty": "o = Optional() y = OptionalGetElement(o)",
    "the length of a part is 0": "y = SplitToSequence(x, zero)",
    "over 65536 separate tensors in one sequence": """
        size = Constant<value_ints=[1000000000]>()
        long = ConstantOfShape(size)
        s = SplitToSequence(long)
        y = SequenceMap(s) <body = f (float[1] a) => (float[1] b) { b = Neg(a) }>""",
    "a scan output is a sequence": """
        y = Loop(one, yes) <body = f (int64 i, bool go) => (bool on, s) {
            on = Identity(go)
            s = SequenceConstruct(x)
        }>""",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_misuse_is_refused(daemon, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        run_model(daemon, model_of(REFUSALS[message]), INPUTS)


def test_random_items_are_drawn_once_despite_a_readback(daemon):
    model = model_of("""
        noise = RandomUniformLike(x)
        before = Neg(noise)
        s = SequenceConstruct(noise, noise, noise)
        at = ReduceMax<keepdims=0>(n)
        after = SequenceAt(s, at)
        y = Add(before, after)""")
    np.testing.assert_array_equal(run_model(daemon, model, INPUTS)[0], np.zeros_like(X))
