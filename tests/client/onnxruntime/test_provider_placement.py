"""Which nodes the provider takes, in how many pieces, and what it says of the rest."""

from functools import partial

import numpy as np
import onnx
import pytest
from provider_sessions import RELEASE, X, on_cld, parse, placement

TRUE, FALSE = np.array(True), np.array(False)
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"  # An operator that cld lacks.

passes_captures = RELEASE >= (1, 27)
fuses_in_subgraphs = RELEASE >= (1, 24, 4)


@pytest.fixture
def place(daemon, tmp_path):
    return partial(placement, daemon, tmp_path)


def test_a_model_that_cld_can_run_is_one_piece_and_nothing_is_said(place, capfd):
    graph = """g (float[N, 3] x) => (float[N, 200] y, int64[2] s, float[N, 200] z) {
        p = MatMul(x, w)  y = LeakyRelu<alpha = 0.25>(p)  s = Shape(y)
        z = ConstantOfShape<value = float[1] {7}>(s) }"""
    w = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    assert place(parse(graph, w=w), {"x": X}, {"x": X[:1]}, {"x": X[:0]}) == {"cld": 1}
    assert capfd.readouterr() == ("", "")


def test_every_kind_of_attribute_arrives(place):
    graph = """g (float[2, 1, 3] x) => (float[2, 2, 1, 1] y, float[2, 3, 3] z) {
        y = RNN<hidden_size = 1, direction = "bidirectional", activations = ["Affine", "Elu"],
                activation_alpha = [0.5, 2.0], activation_beta = [3.0, 0.0], clip = 9.0>(x, w, r)
        t = Transpose<perm = [0, 2, 1]>(x)  z = Add(t, x) }"""
    w, r = X.reshape(2, 1, 3), np.float32([[[0.5]], [[-1]]])
    assert place(parse(graph, w=w, r=r), {"x": X.reshape(2, 1, 3)}) == {"cld": 1}


def test_what_stays_on_the_cpu_is_said_once_with_why(place, capfd):
    graph = f"""g (float[2, 3] x, string[2] s) => (float[2, 3] y, string[2] t) {{
        a = Neg(x)  b = {SCALER}(a)  c = {SCALER}(b)  y = Abs(c)  t = StringConcat(s, s) }}"""
    feed = {"x": X, "s": np.array(["a", "b"], object)}
    assert place(graph, feed, feed) == {"cld": 2, "Scaler": 2, "StringConcat": 1}
    first, strings, scaler = capfd.readouterr().err.splitlines()
    assert first == "cld: a model in memory: 3 of 5 nodes stay on the CPU:"
    assert strings.startswith('cld:   1 x StringConcat: "s" is a tensor of strings')
    assert scaler.startswith("cld:   2 x ai.onnx.ml.Scaler: unsupported operators")
    assert "cld-exec" not in scaler


def test_a_model_of_which_cld_takes_nothing_is_said_too(place, capfd):
    graph = f"g (float[2, 3] x) => (float[2, 3] y) {{ y = {SCALER}(x) }}"
    assert place(graph, {"x": X}, {"x": X}) == {"Scaler": 1}
    assert capfd.readouterr().err.count("1 of 1 nodes stays on the CPU") == 1


def test_local_functions_are_taken_and_not_reported(place, capfd):
    graph = """g (float[2, 3] x) => (float[2, 3] y) { a = local.Twice(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["" : 20]> Twice (x) => (y) { y = Add(x, x) }"""
    assert place(graph, {"x": X}) == {"cld": 1}
    assert capfd.readouterr().err == ""


def test_parallel_branches_share_their_pieces(place):
    graph = f"""g (float[2, 3] x) => (float[2, 3] y) {{
        a = Neg(x)  b = {SCALER}(a)  c = Abs(b)
        d = Abs(x)  e = {SCALER}(d)  f = Neg(e)
        h = {SCALER}(x)  y = Sum(c, f, h, a) }}"""
    assert place(graph, {"x": X}) == {"cld": 2, "Scaler": 3}


def test_weights_are_dequantised_in_the_piece_that_uses_them(place):
    graph = f"""g (float[2, 3] x) => (float[2, 3] y) {{
        w = DequantizeLinear(q, scale)  a = {SCALER}(x)  b = Neg(a)  c = {SCALER}(b)  y = Add(c, w)
    }}"""
    model = parse(graph, q=np.int8(X), scale=np.array(0.5, np.float32))
    assert place(model, {"x": X}) == {"cld": 2, "Scaler": 2}


def test_the_daemon_judges_a_node_by_its_shapes_too(place, capfd):
    graph = "g (float[1025, 1025] x) => (float y) { a = Neg(x)  y = Det(a) }"
    assert place(graph, {"x": np.eye(1025, dtype=np.float32)}) == {"cld": 1, "Det": 1}
    assert "it has over 1024 rows" in capfd.readouterr().err


def test_a_node_that_fails_only_among_others_is_found(place, capfd):
    """ONNX Runtime does not infer the shape of `m`, so Det passes when it is asked about alone."""
    graph = """g (float[N, 1025] x) => (float y) {
        one = Constant<value_ints = [1]>()  s = Shape<start = 1>(x)  n = Max(s, one)
        square = Concat<axis = 0>(n, n)  z = ConstantOfShape(square)  m = EyeLike(z)
        d = Det(m)  y = Neg(d) }"""
    assert place(graph, {"x": np.zeros((1, 1025), np.float32)}) == {"cld": 2, "Det": 1}
    assert "1 x Det: " in capfd.readouterr().err


def test_a_sequence_inside_a_piece_is_taken(place):
    graph = """g (float[2, 3] x) => (float[4, 3] y) {
        a = Neg(x)  s = SequenceConstruct(x, a)  y = ConcatFromSequence<axis = 0>(s) }"""
    assert place(graph, {"x": X}) == {"cld": 1}


def test_an_empty_optional_inside_a_piece_is_taken(place):
    graph = """g (float[2, 3] x) => (float[2, 3] y) {
        o = Optional<type: type_proto = float[2]>()  has = OptionalHasElement(o)
        a = Neg(x)  y = Where(has, x, a) }"""
    assert place(graph, {"x": X}) == {"cld": 1}


def test_a_sequence_that_would_leave_a_piece_is_not(place, capfd):
    output = "g (float[2, 3] x) => (seq(float[2, 3]) s) { a = Neg(x)  s = SequenceConstruct(a) }"
    assert place(output, {"x": X}) == {"cld": 1, "SequenceConstruct": 1}
    between = f"""g (float[2, 3] x) => (float[4, 3] y) {{
        s = SequenceConstruct(x)  a = ConcatFromSequence<axis = 0>(s)  b = {SCALER}(a)  c = Neg(b)
        t = SequenceInsert(s, c)  y = ConcatFromSequence<axis = 0>(t) }}"""
    left = {"SequenceConstruct": 1, "SequenceInsert": 1, "ConcatFromSequence": 2, "Scaler": 1}
    assert place(between, {"x": X}) == {"cld": 1, **left}
    assert capfd.readouterr().err.count('SequenceConstruct: "s" is a sequence') == 2


@pytest.mark.parametrize(("port", "x"), [("float", X[0, 0]), ("float[]", X)])
def test_what_cld_lacks_stays_on_the_cpu_when_no_rank_is_known(place, port, x):
    graph = (
        f"g ({port} x) => (float[] y) {{ n = Neg(x)  s = Cast<to = 8>(n)  y = Cast<to = 1>(s) }}"
    )
    assert place(graph, {"x": np.asarray(x)}) == {"cld": 1, "Cast": 2}


def test_an_operator_that_needs_some_rank_is_taken_when_no_rank_is_known(place):
    graph = "g (float[] x) => (float[] y) { y = MaxPool<kernel_shape = [2, 2]>(x) }"
    assert place(graph, {"x": X[None, None]}) == {"cld": 1}


def test_an_if_is_taken_whole(place, capfd):
    graph = """g (float[2, 3] x, bool c) => (float[2, 3] y) {
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[2, 3] p) { p = Mul(a, w) },
                   else_branch = e () => (float[2, 3] q) <float[1] k = {4}> { q = Add(x, k) }> }"""
    assert place(parse(graph, w=X), {"x": X, "c": TRUE}, {"x": X, "c": FALSE}) == {"cld": 1}
    assert capfd.readouterr().err == ""


def test_a_loop_that_captures_nothing_is_taken_whole(place):
    graph = """g (float[2, 3] x, int64 n) => (float[2, 3] y, float[N, 2, 3] all) {
        y, all = Loop(n, , x) <body = b (int64 i, bool c, float[2, 3] v)
            => (bool d, float[2, 3] u, float[2, 3] o) {
                d = Identity(c)  u = Add(v, v)  o = Neg(v) }> }"""
    assert place(graph, {"x": X, "n": np.array(3)}, {"x": X, "n": np.array(0)}) == {"cld": 1}


def test_a_loop_that_builds_a_sequence_is_taken_whole(place):
    graph = """g (float[2, 3] x, int64 n) => (float[N, 3] y) {
        a = Neg(x)  s = SequenceEmpty()
        t = Loop(n, , s) <body = b (int64 i, bool c, seq(float[2, 3]) v)
            => (bool d, seq(float[2, 3]) u) { d = Identity(c)  u = SequenceInsert(v, a) }>
        y = ConcatFromSequence<axis = 0>(t) }"""
    assert place(graph, {"x": X, "n": np.array(2)}) == {"cld": 1}


def test_an_if_that_alone_uses_an_input(place, capfd):
    graph = """g (float[2, 3] x, bool c) => (float[2, 3] y) {
        y = If(c) <then_branch = t () => (float[2, 3] p) { p = Neg(x) },
                   else_branch = e () => (float[2, 3] q) { q = Abs(x) }> }"""
    ran = place(graph, {"x": X, "c": TRUE}, {"x": X, "c": FALSE})
    assert ran == ({"cld": 1} if passes_captures else {"If": 1, "Neg": 1, "Abs": 1})
    assert ("only from 1.27 on" in capfd.readouterr().err) != passes_captures


def test_an_if_with_weights_that_alone_uses_an_input(place):
    graph = """g (float[2, 3] x, bool c) => (float[2, 200] y) {
        y = If(c) <then_branch = t () => (float[2, 200] p) { p = MatMul(x, w) },
                   else_branch = e () => (float[2, 200] q) { a = Neg(x)  q = MatMul(a, w) }> }"""
    model = parse(graph, w=np.arange(600, dtype=np.float32).reshape(3, 200))
    ran = place(model, {"x": X, "c": TRUE}, {"x": X, "c": FALSE})
    assert ran["cld"] == (1 if passes_captures else 2 if fuses_in_subgraphs else 0)


def test_an_if_whose_branches_have_weights_of_one_name(place):
    """As in a merged decoder, once ONNX Runtime has folded each branch's constants."""
    graph = """g (float[2, 3] x, bool c) => (float[2, 200] y) {
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[2, 200] p) { v = Transpose(w)  p = MatMul(a, v) },
                   else_branch = e () => (float[2, 200] q) { v = Cos(u)  q = MatMul(a, v) }> }"""
    w = np.arange(600, dtype=np.float32)
    model = parse(graph, w=w.reshape(200, 3), u=w.reshape(3, 200))
    ran = place(model, {"x": X, "c": TRUE}, {"x": X, "c": FALSE})
    assert ran["cld"] == (3 if fuses_in_subgraphs and not passes_captures else 1)
    assert "MatMul" not in ran


def test_an_if_with_a_node_that_cld_lacks(place, capfd):
    graph = f"""g (float[2, 3] x, bool c) => (float[2, 3] y) {{
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[2, 3] p) {{ b = {SCALER}(a)  p = Mul(b, w) }},
                   else_branch = e () => (float[2, 3] q) {{ q = Add(a, w) }}> }}"""
    ran = place(parse(graph, w=X), {"x": X, "c": TRUE}, {"x": X, "c": FALSE})
    inside = {"cld": 3} if fuses_in_subgraphs else {"cld": 1, "Mul": 1, "Add": 1}
    assert ran == {"If": 1, "Scaler": 1, **inside}
    said = capfd.readouterr().err
    assert "1 x If: " in said and "ai.onnx.ml.Scaler" in said


def test_a_subgraph_that_looks_like_the_main_graph(place):
    graph = """g (float[2, 3] x, int64 n) => (float[2, 3] y) {
        a = Loop(n, , x) <body = g (int64 i, bool c, float[2, 3] v) => (bool d, float[2, 3] u) {
            d = Identity(c)  u = Add(v, v) }>
        y = Neg(a) }"""
    assert place(graph, {"x": X, "n": np.array(3)})["cld"] == 1


def test_an_initializer_that_is_an_input_can_be_overridden(place):
    model = parse("g (float[2, 3] x, float[2, 3] w) => (float[2, 3] y) { y = Mul(x, w) }", w=X)
    assert place(model, {"x": X}, {"x": X, "w": X + 1}) == {"cld": 1}


def test_a_stale_shape_of_an_inner_value_fails_no_run(place):
    graph = f"""g (float[N, 3] x) => (float[N, 3] y) <float[1, 3] b> {{
        b = {SCALER}(x)  y = Neg(b) }}"""
    assert place(graph, {"x": X}) == {"cld": 1, "Scaler": 1}


def test_nodes_that_no_output_needs(place):
    graph = f"g (float[2, 3] x) => (float[2, 3] y) {{ y = {SCALER}(x)  unused = Neg(x) }}"
    assert place(graph, {"x": X})["Scaler"] == 1


def test_external_data(place, tmp_path):
    graph = "g (float[2, 3] x) => (float[2, 500] y) { y = MatMul(x, w) }"
    model = parse(graph, w=np.arange(1500, dtype=np.float32).reshape(3, 500))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    assert place(tmp_path / "model.onnx", {"x": X}) == {"cld": 1}


def test_minilm_is_one_piece_and_one_program_for_all_sessions(place, daemon, minilm):
    ids = np.array([[101, 7592, 2088, 102]])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    session = on_cld(daemon, minilm)
    before = daemon.status()["workers"][0]["programs"]
    other = on_cld(daemon, minilm)
    assert daemon.status()["workers"][0]["programs"] <= before
    np.testing.assert_array_equal(session.run(None, feed)[0], other.run(None, feed)[0])
    assert place(minilm, feed) == {"cld": 1}
