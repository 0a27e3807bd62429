"""Random layers in floats."""

import numpy as np

from tools.sweep.case import Case, Dice, case_of


def product(dice: Dice) -> Case:
    batches = dice.one_of((), (), (), (dice.between(2, 5),), (2, 3))
    most = 400 if batches else 3000
    rows = dice.one_of(dice.size(most), dice.size(most), dice.between(1, 33))
    depth, columns = dice.size(2 * most), dice.size(most)
    if not batches and dice.scale >= 1 and dice.chance(0.3):
        rows, depth, columns = (dice.size(2500, scales=False) + 704 for _ in range(3))
    body, a, b = "", "a", "b"
    feeds = {"a": dice.numbers(*batches, rows, depth)}
    right = dice.numbers(*dice.one_of((), batches), depth, columns, scale=depth**-0.5)

    def transposing(name: str, rank: int) -> str:
        return f"{name}t = Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>({name}) "

    if dice.chance(0.15):
        body, a = transposing("a", len(batches) + 2), "at"
        feeds["a"] = feeds["a"].swapaxes(-1, -2).copy()
    if dice.chance(0.4):
        body, b, right = body + transposing("b", right.ndim), "bt", right.swapaxes(-1, -2).copy()
    constants = {"bias": dice.numbers(columns)}
    (constants if dice.chance(0.7) else feeds)["b"] = right
    return case_of(f"{body} p = MatMul({a}, {b}) y = Add(p, bias)", feeds, **constants)


def convolution(dice: Dice) -> Case:
    groups, each, filters = dice.one_of(
        (1, dice.size(300), dice.size(300)),
        (1, 112 + dice.size(200), 128 + dice.size(300)),
        (1, dice.between(1, 4), dice.size(100)),
        (dice.size(300), 1, dice.one_of(1, 1, 1, 2)),
        (dice.between(2, 12), dice.one_of(2, 4, 8, 12, 24), dice.one_of(3, 4, 8, 16, 24)),
    )
    rank = dice.one_of(1, 2, 2, 2, 2)
    sides = [dice.one_of(1, 3, 3, 3, 5, 7, dice.between(1, 9))] * rank
    if dice.chance(0.2):
        sides[0] = dice.between(1, 5)
    strides = dice.one_of([1] * rank, [1] * rank, [2] * rank, [dice.between(1, 4) for _ in sides])
    dilations = [dice.one_of(1, 1, 1, 1, 2)] * rank
    pads = [side // 2 if dice.chance(0.8) else dice.between(0, side) for side in sides * 2]
    image = [
        (side - 1) * dilation + dice.size(50 if rank == 2 else 900)
        for side, dilation in zip(sides, dilations, strict=True)
    ]
    weights = dice.numbers(groups * filters, each, *sides, scale=(each * np.prod(sides)) ** -0.5)
    return case_of(
        f"""r = Abs(x)
        y = Conv<group={groups}, strides={strides}, dilations={dilations}, pads={pads}>(r, w, b)""",
        {"x": dice.numbers(dice.one_of(1, 1, 2, 3, 9), groups * each, *image)},
        w=weights,
        b=dice.numbers(groups * filters),
    )


def attention(dice: Dice) -> Case:
    """As the operator or spelled out. ONNX Runtime always gets the second form."""
    batch, shared, group = dice.between(1, 3), dice.between(1, 3), dice.one_of(1, 1, 2, 3, 4, 7)
    features = dice.one_of(32, 64, 64, 80, 96, 128, 256, dice.size(256, scales=False))
    columns = features if dice.chance(0.85) else dice.size(256, scales=False)
    keys = dice.size(1500)
    queries = dice.one_of(keys, keys, dice.size(600), dice.between(1, 5))
    heads = shared * group
    feeds = {
        "q": dice.numbers(batch, heads, queries, features),
        "k": dice.numbers(batch, shared, keys, features),
        "v": dice.numbers(batch, shared, keys, columns),
    }
    masking = dice.one_of("none", "causal", "padding", "left padding", "holes", "bias")
    key, ends = np.arange(keys), dice.random.integers(1, keys + 1, (batch, 1, 1, 1))
    seen = {
        "causal": np.tri(queries, keys, dtype=bool),
        "padding": key < ends,
        "left padding": key >= keys - ends,
        "holes": (dice.random.random((queries, keys)) < 0.5) | (key == keys // 2),
    }.get(masking, key >= 0)
    mask = np.where(seen, 0, -np.inf).astype(np.float32)
    if masking == "bias":
        mask = dice.numbers(heads, queries, keys)
    if masking != "none":
        feeds["mask"] = mask

    is_spelled, scale = dice.chance(0.5), np.array(features**-0.5, np.float32)
    unit = "unit = Identity(q)"
    if is_spelled and dice.chance(0.3):  # Cosine attention.
        unit, scale = "n = ReduceL2(q, last) unit = Div(q, n)", dice.numbers(heads, 1, 1)

    spelled = case_of(
        f"""k1 = Unsqueeze(k, two) k2 = Expand(k1, repeats) k3 = Reshape(k2, merged)
        v1 = Unsqueeze(v, two) v2 = Expand(v1, repeats) v3 = Reshape(v2, merged)
        {unit} kt = Transpose<perm=[0, 1, 3, 2]>(k3) s = MatMul(unit, kt) t = Mul(s, scale)
        u = {"Identity(t)" if masking == "none" else "Add(t, mask)"}
        p = Softmax(u) y = MatMul(p, v3)""",
        feeds,
        two=[2],
        last=[-1],
        repeats=[1, 1, group, 1, 1],
        merged=[batch, heads, keys, -1],
        scale=scale,
    )
    shapes = f"{spelled.summary.split(' two')[0]}: {masking}"
    if is_spelled:
        return Case(f"{shapes}, spelled out", spelled.model, feeds)
    call = {"none": "(q, k, v)", "causal": "<is_causal=1>(q, k, v)"}.get(masking, "(q, k, v, mask)")
    return Case(shapes, case_of(f"y = Attention{call}", feeds, 23).model, feeds, spelled.model)


def recurrence(dice: Dice) -> Case:
    operator, gates = dice.one_of(("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, ways = dice.one_of(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, batch, width, units = dice.size(60), dice.size(40), dice.size(100), dice.size(1100)
    feeds = {"x": dice.numbers(steps, batch, width), "h": dice.numbers(ways, batch, units)}
    lengths = '""'
    if dice.chance(0.4):
        feeds[lengths := "lengths"] = dice.random.integers(1, steps + 1, batch, np.int32)
    reset = ", linear_before_reset=1" if operator == "GRU" else ""
    return case_of(
        f"""all, last = {operator}<hidden_size={units}, direction="{direction}"{reset}>
            (x, w, r, b, {lengths}, h)
        end = Unsqueeze(last, zero) y = Concat<axis=0>(all, end)""",
        feeds,
        w=dice.numbers(ways, gates * units, width, scale=width**-0.5),
        r=dice.numbers(ways, gates * units, units, scale=0.5 * units**-0.5),
        b=dice.numbers(ways, 2 * gates * units, scale=0.3),
        zero=[0],
    )


def reduction(dice: Dice) -> Case:
    shape = [dice.between(1, 4), dice.size(40), dice.size(40), dice.size(40)]
    shape[dice.between(1, 3)] = dice.size(3000)
    axis, axes = dice.between(1, 3), dice.one_of([1], [2], [3], [2, 3], [0, 2, 3], [1, 3])
    body = dice.one_of(
        "y = LayerNormalization(x, gain)",
        f"y = Softmax<axis={axis}>(x)",
        "y = ReduceMean(x, axes)",
        "m = ReduceMax(x, axes) y = Sub(x, m)",
        "y = InstanceNormalization(x, channels, channels)",
        "t = Transpose<perm=[0, 2, 3, 1]>(x) y = LayerNormalization(t, channels)",
        "y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)",
    )
    gains = {"gain": dice.numbers(shape[3]), "channels": dice.numbers(shape[1])}
    case = case_of(body, {"x": dice.numbers(*shape)}, axes=axes, **gains)
    case.summary += f" axes {axes}"
    return case
