"""A decoder's cache grows with each token, and one plan serves a bucket of its lengths."""

import re

import numpy as np
import onnx
import pytest
from nodes import run_onnx_runtime

from support import Daemon
from support.inference import RefusedError, parse_model, run_model

BUCKET = 128
LENGTHS = [2, 64, BUCKET - 1]
BATCH, HEADS, FEATURES = 2, 3, 8

PORTS = f"""float[b, {HEADS}, 1, {FEATURES}] x, float[b, {HEADS}, p, {FEATURES}] past,
    int64[b, t] mask"""
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] third = {2}, int64[1] fourth = {3}, int64[1] last = {-1},
    int64[1] end = {9223372036854775807}, int64[2] middle = {1, 2}, float nought = {0},
    float lowest = {-3e38}, float half = {0.5}>"""
START = """
    present = Concat<axis = 2>(past, x)
    sizes = Shape(present)  total = Gather(sizes, two)  length = Sub(total, one)
    totals = Unsqueeze(total, first)  lengths = Unsqueeze(length, first)
    key = Range(zero, total, one)  shown = Cast<to = 9>(mask)  ones = Cast<to = 1>(mask)
    keys = Transpose<perm = [0, 1, 3, 2]>(present)  scores = MatMul(x, keys)
"""
HIDE = "s = Unsqueeze(shown, middle)  hidden = Where(s, scores, lowest)"
SQUARE = "rows = Unsqueeze(ones, second)  columns = Unsqueeze(ones, third)  m = Add(rows, columns)"


def grouped(more_inputs="", attributes="", heads=2 * HEADS):
    """As ONNX Runtime's model builder writes it. The mask's sums give unequal lengths."""
    return f"""
        n = Constant<value_ints = [0, 1, -1]>()  fresh = Reshape(x, n)  c = Cos(fresh)
        q = Concat<axis = 2>({", ".join(["fresh", "c"][: heads // HEADS])})
        sums = ReduceSum<keepdims = 0>(mask, second)  ends = Sub(sums, one)
        ends32 = Cast<to = 6>(ends)  total32 = Cast<to = 6>(total)  other = Sin(past)
        bias = Unsqueeze(ones, middle)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = {heads}, kv_num_heads = {HEADS}
            {attributes}>(q, fresh, c, past, other, ends32, total32 {more_inputs})"""


def branches(condition, then, otherwise, output="y"):
    return f"""
        holds = {condition}
        {output} = If<then_branch = a () => (t) {{ t = {then} }},
            else_branch = b () => (e) {{ e = {otherwise} }}>(holds)
    """


IN_ONE_PLAN = {
    "attention": f"{HIDE}  p = Softmax(hidden)  y = MatMul(p, present)",
    "attention that sees nothing": """
        z = Mul(scores, nought)  l = Log(z)  p = Softmax(l)  bad = IsNaN(p)
        q = Where(bad, nought, p)  y = MatMul(q, present)""",
    "weights that are not 0 in the padding": """
        p = Exp(scores)  v = Cos(present)  q = Log(p)  y = MatMul(q, v)""",
    "the weights as an output": f"{HIDE}  y = Softmax(hidden)",
    "shared heads": """
        u = Unsqueeze(present, third)  s = Shape(u)  h = Slice(s, first, third)
        r = Slice(s, fourth, end)  wide = Concat<axis = 0>(h, third, r)  e = Expand(u, wide)
        b = Slice(s, first, second)  to = Concat<axis = 0>(b, last, r)  y = Reshape(e, to)""",
    "TorchScript's expand": """
        s = Concat<axis = 0>(last, last, totals, last)  open = Equal(s, last)
        to = Where(open, second, s)  y = Expand(x, to)""",
    "TorchScript's reshape before an assignment": """
        rest = Slice(sizes, end, end)  to = Concat<axis = 0>(sizes, rest)
        y = Reshape(present, to)""",
    "a branch that all lengths take": branches("Greater(total, one)", "Exp(scores)", "Neg(ones)"),
    "a length from a branch": branches("Less(total, one)", "Neg(totals)", "Identity(lengths)", "n")
    + "y = Slice(ones, first, n, second)",
    "the length as a position": "r = Range(length, total, one)  y = Cast<to = 1>(r)",
    "the length as a size and as data": """
        c = ConstantOfShape<value = float[1] {2}>(totals)
        n = Cast<to = 1>(total)  y = Div(c, n)""",
    "the length's square": "n = Mul(total, length)  y = Cast<to = 1>(n)",
    "a length that is clamped": """
        c = Constant<value_int = 50>()  n = Min(total, c)  y = Cast<to = 1>(n)""",
    "one length that differs": """
        c = Constant<value_int = 65>()  n = Equal(total, c)  y = Cast<to = 1>(n)""",
    "positions from the mask": "c = CumSum(ones, one)  y = Slice(c, last, end, second)",
    "sums and extremes": """
        e = Exp(scores)  a = ReduceSum(e, last)  n = Neg(e)  b = ReduceMax(n, last)
        c = ReduceMin(e, last)  y = Concat<axis = 3>(a, b, c)""",
    "a sum beside the padding": "y = ReduceSum<keepdims = 0>(present, second)",
    "a row of a causal table": """
        n = Constant<value_ints = [128, 128]>()  c = ConstantOfShape<value = float[1] {1}>(n)
        table = Trilu<upper = 0>(c)  row = Slice(table, lengths, totals, first)
        y = Slice(row, first, totals, second)""",
    "a square's last row": f"{SQUARE}  l = Trilu(m, length)  y = Slice(l, lengths, end, second)",
    "keys counted from the end": "back = Sub(last, key)  y = Gather<axis = 2>(present, back)",
    "a mask by tuples": """
        z = Mul(key, zero)  a = Unsqueeze(z, last)  b = Unsqueeze(key, last)
        tuples = Concat<axis = 1>(a, b)  y = GatherND(ones, tuples)""",
    "a mask that is assigned to": """
        t = Transpose(ones)  back = Sub(length, key)  tuples = Unsqueeze(back, last)
        h = Mul(t, half)  s = ScatterND(t, tuples, h)  y = Transpose(s)""",
    "the past as it came": "y = Identity(past)",
    "a cache in 8 bits": "q = QuantizeLinear(present, half)  y = DequantizeLinear(q, half)",
    "halves": "y, z = Split<axis = 3, num_outputs = 2>(present)",
    "Attention on the keys": """
        s = Unsqueeze(shown, middle)  y = Attention(x, present, present, s)""",
    "Attention with a past": """
        s = Unsqueeze(shown, middle)
        y, k, v = Attention<is_causal = 1>(x, x, x, s, past, past)""",
    "MultiHeadAttention": f"""
        n = Constant<value_ints = [0, 1, -1]>()  q = Reshape(x, n)  m = Cast<to = 6>(mask)
        y, k, v = com.microsoft.MultiHeadAttention<num_heads = {HEADS}, unidirectional = 1>(
            q, q, q, "", m, "", past, past)""",
    "GroupQueryAttention": grouped(),
    "GroupQueryAttention's cache": grouped().replace("y, k, v =", "z, k, y ="),
    "GroupQueryAttention in a window": grouped("", ", local_window_size = 9, softcap = 2.0", HEADS),
    "GroupQueryAttention with a bias": grouped(', "", "", "", bias'),
    "ONNX Runtime's Attention": f"""
        n = Constant<value_ints = [0, 1, -1]>()  q = Reshape(x, n)  m = Cast<to = 6>(mask)
        width = Constant<value_ints = [{HEADS * FEATURES}, {3 * HEADS * FEATURES}]>()
        w = ConstantOfShape<value = float[1] {{0.1}}>(width)
        bias = ReduceMax<keepdims = 0>(w, first)
        u = Unsqueeze(past, first)  both = Concat<axis = 0>(u, u)
        z, y = com.microsoft.Attention<num_heads = {HEADS}>(q, w, bias, m, both)""",
}

IN_MANY_PLANS = {
    "a mean": "y = ReduceMean(scores, last)",
    "a running sum from the end": "y = CumSum<reverse = 1>(ones, one)",
    "a window": "n = Constant<value_ints = [-20]>()  y = Slice(ones, n, end, second)",
    "every second key": "y = Slice(ones, first, end, second, third)",
    "keys in reverse": "n = Neg(end)  y = Slice(ones, last, n, second, last)",
    "merged axes": "y = Reshape(ones, last)",
    "half of the length": "h = Div(totals, two)  y = ConstantOfShape(h)",
    "twice the length": "y = Concat<axis = 1>(ones, ones)",
    "a square": f"{SQUARE}  y = Identity(m)",
    "a softmax over the batch": "y = Softmax<axis = 0>(ones)",
    "a branch that only some lengths take": "n = Constant<value_int = 50>()"
    + branches("Greater(total, n)", "Exp(scores)", "Neg(scores)"),
    "a loop that reads the cache": """
        y = Loop<body = b (int64 i, bool on, float[] a) => (bool more, float[] s) {
            more = Identity(on)  e = Exp(scores)  s = Add(a, e) }>(two, "", half)""",
    "Attention in a window": 'y, k, v = Attention<left_window_size = 5>(x, x, x, "", past, past)',
}


def model_of(ports, nodes):
    head = '<ir_version: 10, opset_import: ["" : 25, "com.microsoft" : 1]>'
    graph = f"g ({ports}) => (float[] y, float[] present) {CONSTANTS} {{ {nodes} }}"
    return onnx.parser.parse_model(f"{head}\n{graph}")


def decoder(nodes):
    return model_of(PORTS, START + nodes)


def merged_decoder(step_flag):
    """As Optimum writes it. A flag chooses between a step, and a prompt that ignores the past."""
    step = re.sub(r"\b(y|present)\b", r"step_\1", START + IN_ONE_PLAN["attention"])
    graphs = [
        f"step () => (float[] step_y, float[] step_present) {{ {step} }}",
        "prompt () => (float[] u, float[] v) { u = Exp(x)  v = Neg(x) }",
    ]
    then, otherwise = graphs if step_flag else reversed(graphs)
    nodes = f"y, present = If<then_branch = {then}, else_branch = {otherwise}>(flag)"
    return model_of(f"{PORTS}, bool[1] flag", nodes)


def inputs_at(length):
    random = np.random.default_rng(length)
    mask = (random.random((BATCH, length + 1)) < 0.8).astype(np.int64)
    mask[:, -1] = 1
    x, past = (random.standard_normal((BATCH, HEADS, n, FEATURES), "f4") for n in [1, length])
    return {"x": x, "past": past, "mask": mask}


@pytest.fixture(scope="module")
def interpreting(kernel_cache):
    """The rules are the same for all kernels, and the interpreter spares compiling them."""
    with Daemon(cache_dir=kernel_cache, config="interpreter = always") as daemon:
        yield daemon


def plans_for(daemon, model, lengths, **more_inputs):
    """Checks the results at these lengths, and counts the plans that they took."""
    before = daemon.status()["workers"][0]["plans"]
    for inputs in (inputs_at(length) | more_inputs for length in lengths):
        results = run_model(daemon, model, inputs), run_onnx_runtime(model, inputs)
        for actual, expected in zip(*results, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    return daemon.status()["workers"][0]["plans"] - before


@pytest.mark.parametrize("case", IN_ONE_PLAN)
def test_a_bucket_has_one_plan(interpreting, case):
    assert plans_for(interpreting, decoder(IN_ONE_PLAN[case]), LENGTHS) == 1


@pytest.mark.parametrize("case", IN_MANY_PLANS)
def test_what_padding_would_change_has_a_plan_for_each_length(interpreting, case):
    assert plans_for(interpreting, decoder(IN_MANY_PLANS[case]), LENGTHS) == len(LENGTHS)


@pytest.mark.parametrize("step_flag", [True, False])
def test_only_the_steps_of_a_merged_decoder_take_the_bucket(interpreting, step_flag):
    model, flag = merged_decoder(step_flag), np.array([step_flag])
    assert plans_for(interpreting, model, LENGTHS, flag=flag) == 1
    # One stage reads the flag back, and the next is the prompt's branch.
    assert plans_for(interpreting, model, [64], flag=~flag) == 2


def test_an_input_that_is_given_back_is_not_read_beyond_its_end(daemon):
    """So an encoder's keys pass through a decoder, whose cache is at one step just as long."""
    model = parse_model("""g (float[1, p, 1] past, float[1, 1, 1] x, int64[1, e, w] encoded)
        => (float[] present, int64[] y) {
        present = Concat<axis = 1>(past, x)  y = Identity(encoded) }""")
    feeds = {"past": np.ones((1, 2, 1), "f4"), "x": np.ones((1, 1, 1), "f4")}
    encoded = np.arange(60000).reshape(1, 2, -1)  # With padding it would be 29 MiB.
    _, y = run_model(daemon, model, feeds | {"encoded": encoded})
    np.testing.assert_array_equal(y, encoded)


def test_a_sequence_is_not_spoilt_by_the_one_that_lies_behind_it(interpreting):
    model, inputs = decoder(IN_ONE_PLAN["attention"]), inputs_at(40)
    inputs["past"][1] = np.nan
    results = run_model(interpreting, model, inputs), run_onnx_runtime(model, inputs)
    np.testing.assert_allclose(*(y[0] for y, _ in results), atol=1e-5, equal_nan=False)


def test_heavy_padding_is_not_worth_a_bucket(interpreting, tmp_path):
    graph = """g (float[1, p, w] past, float[1, 1, w] x) => (float[] y) {
        y = Concat<axis = 1>(past, x) }"""
    onnx.save(parse_model(graph), path := tmp_path / "stream.onnx")
    for width, is_light in [(1000, True), (1000000, False)]:
        text = interpreting.cldctl("explain", path, f"--shape=past=1,2,{width}").stdout
        assert ("a bucket of" in text) == is_light


def test_an_index_into_the_padding_is_out_of_range(interpreting):
    with pytest.raises(RefusedError, match=r"index 41 .* 41"):
        run_model(interpreting, decoder("y = Gather<axis = 2>(present, total)"), inputs_at(40))


@pytest.mark.parametrize("outputs", ["y, k, v =", "z, k, y ="])
def test_a_sequence_that_ends_in_the_padding_is_out_of_range(interpreting, outputs):
    nodes = grouped().replace("Sub(sums, one)", "Max(sums, total)").replace("y, k, v =", outputs)
    with pytest.raises(RefusedError, match=r"index 41 .* 41"):
        run_model(interpreting, decoder(nodes), inputs_at(40))


def test_a_size_that_fits_only_the_longest_cache_is_refused(interpreting):
    nodes = f"n = Constant<value_ints = [{BUCKET}]>()  c = ConstantOfShape(n)  y = Add(ones, c)"
    assert plans_for(interpreting, decoder(nodes), [BUCKET - 1]) == 1
    with pytest.raises(RefusedError, match="Add"):
        run_model(interpreting, decoder(nodes), inputs_at(40))


def test_explain_tells_whether_a_token_needs_a_plan(interpreting, tmp_path):
    def explain(nodes):
        onnx.save(decoder(nodes), path := tmp_path / "decoder.onnx")
        shapes = [f"--shape={n}={','.join(map(str, x.shape))}" for n, x in inputs_at(40).items()]
        return interpreting.cldctl("explain", path, *shapes).stdout

    text = explain(IN_ONE_PLAN["attention"])
    assert "a bucket of 128 lengths" in text
    # Attention reads the cache where it lies.
    assert int(re.search(r"(\d+) bytes of scratch", text)[1]) < inputs_at(BUCKET)["past"].nbytes
    assert "Each length of the cache needs a plan: ReduceMean" in explain(IN_MANY_PLANS["a mean"])
