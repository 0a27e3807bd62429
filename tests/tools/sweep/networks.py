"""Random blocks of networks, whose layers the compiler merges and fuses."""

import numpy as np

from tools.sweep.case import Case, Dice, case_of


def normalized(x: str) -> str:
    return f"""{x}2 = Mul({x}, {x}) {x}m = ReduceMean({x}2, last) {x}e = Add({x}m, epsilon)
        {x}r = Sqrt({x}e) {x}d = Div({x}, {x}r) {x}n = Mul({x}d, gain)"""


def rotated(x: str) -> str:
    return f"""{x}a, {x}b = Split<axis=3, num_outputs=2>({x}) {x}m = Neg({x}b)
        {x}t = Concat<axis=3>({x}m, {x}a) {x}c = Mul({x}, cos) {x}s = Mul({x}t, sin)
        {x}r = Add({x}c, {x}s)"""


def decoder(dice: Dice) -> Case:
    """A layer of Llama, as exporters spell it."""
    batch = dice.one_of(1, 1, dice.between(2, 9))
    tokens = dice.one_of(1, dice.between(2, 33), dice.size(1200 // batch))
    heads, features = dice.between(1, 6), dice.one_of(24, 32, 64, 64, 80, 128)
    width, inner = dice.size(1200) + 7, dice.size(2500)
    angles = dice.numbers(tokens, features)
    sizes = dict.fromkeys(["wq", "wk", "wv"], (width, heads * features))
    sizes |= {"wo": (heads * features, width), "wg": (width, inner), "wu": (width, inner)}
    sizes |= {"wd": (inner, width)}
    weights = {name: dice.numbers(*shape, scale=shape[0] ** -0.5) for name, shape in sizes.items()}
    projections = " ".join(
        f"{x}p = MatMul(xn, w{x}) {x}h = Reshape({x}p, apart) {x} = Transpose<perm=[0,2,1,3]>({x}h)"
        for x in "qkv"
    )
    case = case_of(
        f"""{normalized("x")} {projections} {rotated("q")} {rotated("k")}
        keys = Transpose<perm=[0,1,3,2]>(kr) s = MatMul(qr, keys) t = Mul(s, scale)
        masked = Add(t, causal) p = Softmax(masked) a = MatMul(p, v)
        at = Transpose<perm=[0,2,1,3]>(a) aj = Reshape(at, joined) o = MatMul(aj, wo) h = Add(x, o)
        {normalized("h")} g = MatMul(hn, wg) u = MatMul(hn, wu) gs = Sigmoid(g) silu = Mul(g, gs)
        gated = Mul(silu, u) d = MatMul(gated, wd) y = Add(h, d)""",
        {"x": dice.numbers(batch, tokens, width)},
        last=[-1],
        epsilon=np.float32(1e-3),
        gain=1 + dice.numbers(width, scale=0.1),
        apart=[0, 0, heads, features],
        joined=[0, 0, -1],
        cos=np.cos(angles),
        sin=np.sin(angles),
        scale=np.float32(features**-0.5),
        causal=np.where(np.tri(tokens), 0, -np.inf).astype(np.float32),
        **weights,
    )
    case.summary = f"x{[batch, tokens, width]}, {heads} heads of {features}, an MLP of {inner}"
    return case


def bottleneck(dice: Dice) -> Case:
    """An inverted residual with squeeze-and-excitation, joined to its input."""
    narrow, wide, squeezed = dice.size(160), dice.size(700), dice.size(40)
    side, image = dice.one_of(3, 5, 7), (dice.size(40), dice.size(40))
    activation = dice.one_of("Relu", "HardSwish", "Gelu")
    shapes = {
        "expand": (wide, narrow, 1, 1),
        "mix": (wide, 1, side, side),
        "squeeze": (squeezed, wide, 1, 1),
        "excite": (wide, squeezed, 1, 1),
        "project": (narrow, wide, 1, 1),
        "join": (narrow, 2 * narrow, 3, 3),
    }
    filters = {name: dice.numbers(*s, scale=np.prod(s[1:]) ** -0.5) for name, s in shapes.items()}
    x = dice.numbers(dice.one_of(1, 1, 2, 5, 16), narrow, *image)
    case = case_of(
        f"""e = Conv(x, expand, bias) a = {activation}(e)
        m = Conv<group={wide}, pads={[side // 2] * 4}>(a, mix, bias) b = {activation}(m)
        mean = GlobalAveragePool(b) s = Conv(mean, squeeze) r = Relu(s) t = Conv(r, excite, bias)
        gate = Sigmoid(t) gated = Mul(b, gate) p = Conv(gated, project) sum = Add(p, x)
        both = Concat<axis=1>(sum, x) y = Conv<pads=[1, 1, 1, 1]>(both, join)""",
        {"x": x},
        bias=dice.numbers(wide),
        **filters,
    )
    case.summary = f"x{list(x.shape)}, {wide} wide, {side} x {side}, {squeezed} gates, {activation}"
    return case
