"""Attention's kernels against NumPy in f64: masks, grouped heads, wide heads and pages."""

import numpy as np
import onnx
import pytest

from support.inference import BFLOAT16, RefusedError, model_of, parse_model, range_error, run_model

TOLERANCES = {np.float32: 3e-6, np.float16: 2e-3, BFLOAT16.type: 1e-2}
LOWEST = np.finfo(np.float32).min


def numbers(*shape, kind=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(kind)


def attend(q, k, v, bias=0.0):
    """Over [..., heads, tokens, features]. A query that sees no key gives zeros."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)


def bias_of(allowed):
    return np.where(allowed, 0, -np.inf)


def assert_gives(daemon, model, feeds, expected):
    (y,) = run_model(daemon, model, feeds)
    assert range_error(y, expected) <= TOLERANCES[y.dtype.type]


def plan_of(daemon, model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return daemon.cldctl("explain", tmp_path / "model.onnx").stdout


@pytest.mark.parametrize(
    ("kind", "tokens", "features", "columns", "window"),
    [
        (np.float32, 290, 18, 7, 70),
        (np.float16, 70, 256, 200, -1),
    ],
)
def test_causal_grouped_heads(any_kernels, kind, tokens, features, columns, window):
    feeds = {
        "q": numbers(1, 4, tokens, features, kind=kind),
        "k": numbers(1, 2, tokens, features, kind=kind),
        "v": numbers(1, 2, tokens, columns, kind=kind, seed=1),
    }
    model = model_of(f"y = Attention<is_causal=1, left_window_size={window}>(q, k, v)", feeds)
    allowed = np.tri(tokens) > (np.tri(tokens, k=-window - 1) if window >= 0 else 0)
    assert_gives(any_kernels, model, feeds, attend(*feeds.values(), bias_of(allowed)))


def test_many_queries_take_many_keys_in_rounds(gpu_kernels):
    q, (k, v) = numbers(3, 6, 9, 8), numbers(2, 3, 1, 8300, 8)
    feeds = {"q": q, "k": k, "v": v, "lengths": np.array([8300, 5000, 100])}
    model = model_of('y = Attention(q, k, v, "", "", "", lengths)', feeds)
    expected = [attend(q[i], k[i, :, :n], v[i, :, :n]) for i, n in enumerate(feeds["lengths"])]
    assert_gives(gpu_kernels, model, feeds, np.stack(expected))


REPEATED_HEADS = """
    k1 = Unsqueeze(k, two)  k2 = Expand(k1, repeated)  k3 = Reshape(k2, merged)
    v1 = Unsqueeze(v, two)  v2 = Expand(v1, repeated)  v3 = Reshape(v2, merged)
    keys = Transpose<perm=[0,1,3,2]>(k3)
    s = MatMul(q, keys)  t = Mul(s, scale)  u = Add(t, mask)  p = Softmax(u)  y = MatMul(p, v3)"""


def masks(tokens):
    causal = np.where(np.tri(tokens), 0, LOWEST)
    padded = np.where(np.arange(tokens) < 40, LOWEST, causal)
    holes = np.where(np.arange(tokens) % 7 == 3, LOWEST, causal)
    yield from (causal, padded, holes, causal + numbers(tokens, tokens))


@pytest.mark.usefixtures("needs_large_groups")
def test_a_spelled_out_mask_and_repeated_heads_are_part_of_attention(daemon, tmp_path):
    tokens = 100
    q, k, v = numbers(2, 6, tokens, 32), *numbers(2, 2, 2, tokens, 32)
    feeds = {"q": q, "k": k, "v": v, "mask": numbers(tokens, tokens)}
    shapes = {"repeated": [2, 2, 3, tokens, 32], "merged": [2, 6, tokens, 32]}
    model = model_of(REPEATED_HEADS, feeds, two=[2], scale=np.float32(32**-0.5), **shapes)
    for mask in masks(tokens):
        feeds["mask"] = mask.astype(np.float32)
        assert_gives(daemon, model, feeds, attend(q, k, v, feeds["mask"]))
    plan = plan_of(daemon, model, tmp_path)
    assert "attention" in plan
    assert "matmul" not in plan
    assert " map " not in plan


@pytest.mark.usefixtures("needs_large_groups")
def test_a_mask_that_fills_in_a_finite_number_is_part_of_attention(daemon, tmp_path):
    q, k = numbers(2, 1, 2, 30, 32)
    feeds = {"q": 9 * q, "k": k, "hidden": np.tri(30, dtype=bool).T}
    body = """keys = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, keys)  t = Mul(s, scale)
              u = Where(hidden, filler, t)  p = Softmax(u)  y = MatMul(p, k)"""
    model = model_of(body, feeds, scale=np.float32(32**-0.5), filler=np.float32(-1e9))
    expected = attend(feeds["q"], k, k, bias_of(~feeds["hidden"]))
    expected[:, :, 0] = k.mean(axis=2)
    assert_gives(daemon, model, feeds, expected)
    assert "matmul" not in plan_of(daemon, model, tmp_path)


@pytest.mark.usefixtures("needs_large_groups")
@pytest.mark.parametrize(
    ("kind", "factors"),
    [(np.float16, (3, 1, 1)), (np.float32, (2, 1, 30, 1)), (np.float32, (3, 1, 30))],
)
def test_cosine_attention_and_a_bias_with_its_heads_last(daemon, tmp_path, kind, factors):
    """As in Swin V2 and T5. Only a factor that differs by key has to store the scores."""
    q, k = numbers(2, 2, 3, 30, 32, kind=kind)
    feeds = {"q": q, "k": k, "factor": numbers(*factors, kind=kind)}
    feeds["table"] = numbers(1, 30, 30, 3, kind=kind)
    body = """norm = ReduceL2(q, last)  clipped = Clip(norm, least)  unit = Div(q, clipped)
              keys = Transpose<perm=[0,1,3,2]>(k)  bias = Transpose<perm=[0,3,1,2]>(table)
              s = MatMul(unit, keys)  t = Mul(factor, s)  u = Add(t, bias)  p = Softmax(u)
              y = MatMul(p, k)"""
    model = model_of(body, feeds, last=[-1], least=kind(1e-4))
    unit = q / np.linalg.norm(q.astype(float), axis=3, keepdims=True)
    scores = unit @ k.swapaxes(2, 3) * feeds["factor"] + np.moveaxis(feeds["table"], 3, 1)
    assert_gives(daemon, model, feeds, attend(0 * q, k, k, scores))
    assert ("matmul" in plan_of(daemon, model, tmp_path)) == (factors[-1] > 1)


def test_a_factor_for_each_head_makes_no_queries_overflow(daemon):
    """The queries times the factor are beyond f16, and the scores are far from it."""
    q, k = np.full((1, 2, 30, 32), 1024, np.float16), np.zeros((1, 2, 30, 32), np.float16)
    k[:, :, ::2, 0] = 2.0**-14
    feeds = {"q": q, "k": k, "v": numbers(1, 2, 30, 32, kind=np.float16)}
    factor = np.float16([[[64]], [[128]]])
    body = """keys = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, keys)  t = Mul(s, factor)
              p = Softmax(t)  y = MatMul(p, v)"""
    expected = attend(0 * q, k, feeds["v"], q.astype(float) @ k.swapaxes(2, 3) * factor)
    assert_gives(daemon, model_of(body, feeds, factor=factor), feeds, expected)


@pytest.mark.parametrize("queries", [1, 40])
def test_a_filler_outweighs_the_scores_below_it(any_kernels, queries):
    """Every other query scores all keys far below the filler, and so attends to the hidden ones."""
    q, (k, v) = numbers(2, queries, 16), numbers(2, 2, 60, 16)
    q[:, :, 0], k[:, :, 0] = 0, 1
    q[:, ::2, 0] = -1e12
    feeds = {"q": q, "k": k, "v": v, "seen": np.tri(queries, 60, 10, dtype=bool)}
    body = """keys = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, keys)  t = Where(seen, s, filler)
              p = Softmax(t)  y = MatMul(p, v)"""
    model = model_of(body, feeds, filler=np.float32(-1e9))
    scores = np.where(feeds["seen"], q.astype(float) @ k.swapaxes(1, 2), -1e9)
    assert_gives(any_kernels, model, feeds, attend(0 * q, k, v, scores))


@pytest.mark.parametrize("factor", [1e-9, 0.25, 1e4])
def test_a_factor_after_a_mask_scales_its_filler_too(daemon, factor):
    q, k = numbers(2, 1, 2, 30, 32)
    feeds = {"q": q / np.float32(max(factor, 1)), "k": k, "seen": np.tri(30, k=-1, dtype=bool)}
    body = """keys = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, keys)  t = Where(seen, s, filler)
              u = Mul(t, factor)  p = Softmax(u)  y = MatMul(p, k)"""
    model = model_of(body, feeds, filler=np.float32(-1e9), factor=np.float32(factor))
    scores = np.where(feeds["seen"], feeds["q"].astype(float) @ k.swapaxes(2, 3), -1e9) * factor
    assert_gives(daemon, model, feeds, attend(0 * q, k, k, scores))


def test_a_mask_replaces_the_masks_and_the_bias_before_it(daemon):
    q, k = numbers(2, 1, 2, 30, 32)
    feeds = {"q": q, "k": k, "seen": np.tri(30, k=-1, dtype=bool), "bias": numbers(30, 30)}
    body = """keys = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, keys)  t = Mul(s, scale)
              u = Add(t, bias)  v = Where(odd, u, lowest)  w = Where(seen, v, lowest)
              p = Softmax(w)  y = MatMul(p, k)"""
    odd = np.arange(30) % 2 == 1
    model = model_of(body, feeds, scale=np.float32(32**-0.5), lowest=LOWEST, odd=odd)
    expected = attend(q, k, k, np.where(odd & feeds["seen"], feeds["bias"], LOWEST))
    assert_gives(daemon, model, feeds, expected)


def test_a_spelled_out_rotary_embedding_is_one_launch(daemon, tmp_path):
    q, (cos, sin) = numbers(2, 3, 5, 16), numbers(2, 5, 16)
    body = """a, b = Split<axis=3, num_outputs=2>(q)  c = Neg(b)  turned = Concat<axis=3>(c, a)
              d = Mul(q, cos)  e = Mul(turned, sin)  y = Add(d, e)"""
    model = model_of(body, {"q": q}, cos=cos, sin=sin)
    turned = np.concatenate([-q[..., 8:], q[..., :8]], axis=3)
    assert_gives(daemon, model, {"q": q}, q * cos + turned * sin)
    assert plan_of(daemon, model, tmp_path).count(" map ") == 1


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_huge_scores(daemon, kind):
    q, v = numbers(2, 1, 2, 70, 64, kind=kind)
    feeds = {"q": 1e4 * np.sign(q), "k": 1e4 * np.sign(q), "v": v}
    assert_gives(daemon, model_of("y = Attention(q, k, v)", feeds), feeds, v)


@pytest.mark.parametrize(("queries", "keys", "head"), [(1, 600, 64), (150, 150, 24)])
def test_huge_values(any_kernels, queries, keys, head):
    q, (k, v) = numbers(1, 2, queries, head) / 8, numbers(2, 1, 2, keys, head)
    feeds = {"q": q, "k": k, "v": np.where(v > -1, -LOWEST, LOWEST / 2)}
    model = model_of("y = Attention(q, k, v)", feeds)
    assert_gives(any_kernels, model, feeds, attend(*feeds.values()))


@pytest.mark.parametrize("features", [24, 64, 96])
def test_f32_keeps_its_accuracy_over_its_whole_range(daemon, features):
    q, k, v = numbers(3, 1, 2, 150, features)
    scales = np.float32(2) ** np.linspace(-90, 90, features, dtype=np.float32).round()
    v[0, 1, 77, 5], q[0, 0, 3, 1] = -np.inf, np.nan
    feeds = {"q": q * scales, "k": k / scales, "v": v * scales}
    (y,) = run_model(daemon, model_of("y = Attention(q, k, v)", feeds), feeds)
    np.testing.assert_allclose(y / scales, attend(q, k, v), rtol=0, atol=2e-6)


@pytest.mark.parametrize("kind", [np.float32, np.float16, BFLOAT16.type])
def test_windows_with_a_learned_bias(daemon, kind):
    feeds = dict(zip("qkv", numbers(3, 4, 3, 49, 32, kind=kind), strict=True))
    bias = numbers(3, 49, 49, kind=kind)
    model = model_of("y = Attention(q, k, v, bias)", feeds, bias=bias)
    assert_gives(daemon, model, feeds, attend(*feeds.values(), bias.astype(np.float64)))


def paged_case(kind, features, lengths, counts, window=0, page=16):
    """Sequences of these lengths, whose last `counts` tokens are queries. Spare slots hold NaN."""
    width = -(-max(lengths) // page) + 1
    table = np.random.default_rng(0).permutation(len(lengths) * width).reshape(-1, width)
    pools = np.full((2, table.size, page, 2, features), np.nan, kind)
    q = numbers(sum(counts), 6, features, kind=kind)
    positions, expected = [], []
    for pages, length, count in zip(table, lengths, counts, strict=True):
        keys = np.arange(length)
        cache = numbers(2, length, 2, features, kind=kind)
        pools[:, pages[keys // page], keys % page] = cache
        pages[-(-length // page) :] = -7
        own = np.arange(length - count, length)[:, None]
        bias = bias_of((keys <= own) & (keys > own - (window or length + count)))
        queries = q[len(positions) : len(positions) + count].swapaxes(0, 1)
        expected.append(attend(queries, *cache.swapaxes(1, 2), bias).swapaxes(0, 1))
        positions.extend(own.flat)
    feeds = {"q": q, "k": pools[0], "v": pools[1], "table": table.astype(np.int32)}
    return feeds | {"positions": np.array(positions, np.int32)}, np.concatenate(expected)


@pytest.mark.parametrize(
    ("kind", "features", "lengths", "count", "window"),
    [
        (np.float16, 64, [700, 1, 90], 1, 0),
        (np.float32, 128, [600], 1, 400),
        (np.float16, 64, [300, 30], 40, 50),
        (np.float32, 264, [40], 2, 0),
    ],
    ids=["decoding", "window", "prompts", "decomposed"],
)
def test_pages(any_kernels, kind, features, lengths, count, window):
    feeds, expected = paged_case(kind, features, lengths, [count] * len(lengths), window)
    model = model_of(f"y = cld.PagedAttention<window={window}>(q, k, v, table, positions)", feeds)
    assert_gives(any_kernels, model, feeds, expected)


def test_packed_sequences_of_unequal_lengths(daemon):
    counts = [1, 45, 0, 7]
    feeds, expected = paged_case(np.float32, 16, [70, 60, 5, 7], counts, page=5)
    feeds["q"] = np.concatenate([feeds["q"], feeds["q"][:3]])
    feeds["positions"] = np.concatenate([feeds["positions"], feeds["positions"][:3]])
    feeds["starts"] = np.cumsum([0, *counts])
    model = model_of("y = cld.PagedAttention(q, k, v, table, positions, starts)", feeds)
    assert_gives(daemon, model, feeds, np.concatenate([expected, np.zeros_like(expected[:3])]))


def test_wild_pages_and_positions_stay_inside_the_pools(any_kernels):
    feeds, _ = paged_case(np.float16, 64, [700, 1, 90], [1] * 3)
    feeds["k"][:], feeds["v"][:] = 1, 2
    feeds["table"][:] = np.random.default_rng(0).integers(-(2**31), 2**31, feeds["table"].shape)
    feeds["positions"][:] = [2**31 - 1, -(2**31), 5]
    model = model_of("y = cld.PagedAttention<window=0>(q, k, v, table, positions)", feeds)
    expected = np.broadcast_to(np.reshape([2, 0, 2], (3, 1, 1)), feeds["q"].shape)
    assert_gives(any_kernels, model, feeds, expected)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"table": np.zeros((3, 2), np.int32)}, "3 sequences cannot share 2 queries"),
        ({"table": np.zeros((1, 2), np.float32)}, "not i32 or i64"),
        ({"positions": np.zeros(3, np.int32)}, "not one position for each query"),
        ({"v": numbers(2, 8, 2, 16)}, "numbers of keys and values differ"),
        ({"q": numbers(2, 3, 16)}, "3 heads of queries cannot share 2"),
    ],
)
def test_pages_that_do_not_fit_are_refused(daemon, changes, reason):
    feeds = paged_case(np.float32, 16, [9], [2])[0] | changes
    with pytest.raises(RefusedError, match=reason):
        run_model(
            daemon, model_of("y = cld.PagedAttention(q, k, v, table, positions)", feeds), feeds
        )


@pytest.mark.parametrize("queries", [1, 40])
def test_a_mask_that_replaces_scores_hides_keys_that_are_not_finite(any_kernels, queries):
    model = parse_model("""g (float[M, 16] q, float[16, 24] k, float[24, 16] v, bool[M, 24] mask)
        => (float[] y) <float lowest = {-3.4e38}> {
        s = MatMul(q, k)  masked = Where(mask, s, lowest)
        p = Softmax(masked)  y = MatMul(p, v) }""")
    random = np.random.default_rng(queries)
    q, k, v = (random.standard_normal(s, np.float32) for s in [(queries, 16), (16, 24), (24, 16)])
    mask = np.tile(np.arange(24) % 3 != 1, (queries, 1))
    weights = np.exp(q.astype(float) @ k) * mask
    k[0, 4], k[1, 7] = np.nan, np.inf
    (y,) = run_model(any_kernels, model, {"q": q, "k": k, "v": v, "mask": mask})
    assert range_error(y, weights / weights.sum(1, keepdims=True) @ v) <= 1e-6
