"""Gradients against finite differences in f64. With $CLD_TEST_OPERATORS set, those of many more
operators too, which take some minutes to compile."""

import os
import re

import numpy as np
import onnx
import onnx.parser
import pytest

from support import ROOT
from support.inference import RefusedError, range_error, run_model

OPSETS = '<ir_version: 10, opset_import: ["" : 26, "cld" : 1]>'
TYPES = {"float64": "double", "float32": "float", "int64": "int64"}


def model_of(body, feeds, outputs=("y",)):
    """A list in braces, such as {0, 1}, stands for an i64 constant."""
    lists = {}
    body = re.sub(r"\{([-\d, ]+)\}", lambda m: lists.setdefault(m[1], f"list{len(lists)}"), body)
    ports = ", ".join(f"{TYPES[x.dtype.name]}{list(x.shape) or ''} {n}" for n, x in feeds.items())
    results = ", ".join(f"double[] {name}" for name in outputs)
    model = onnx.parser.parse_model(f"{OPSETS} test ({ports}) => ({results}) {{ {body} }}")
    for text, name in lists.items():
        values = np.array(text.split(","), np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


class Case:
    """`body` computes y. An input is an array, or a shape for numbers between 0.1 and 0.9."""

    def __init__(self, name, body, step=1e-6, **inputs):
        self.name, self.body, self.step = name, body, step
        random = np.random.default_rng(list(name.encode()))
        self.feeds = {
            name: random.uniform(0.1, 0.9, x) if isinstance(x, tuple) else np.asarray(x)
            for name, x in inputs.items()
        }
        self.reals = [name for name, x in self.feeds.items() if x.dtype.kind == "f"]

    def gradients(self, daemon, weights, dtype=np.float64):
        """The gradients of the sum of y * weights."""
        feeds = {**self.feeds, "weights": weights}
        feeds |= {name: feeds[name].astype(dtype) for name in [*self.reals, "weights"]}
        names = [f"d_{name}" for name in self.reals]
        body = f"""{self.body} weighted = Mul(y, weights)
            {", ".join(names)} = cld.Gradient(weighted, {", ".join(self.reals)})"""
        return run_model(daemon, model_of(body, feeds, names), feeds)

    def check(self, daemon):
        random = np.random.default_rng(0)
        forward = model_of(self.body, self.feeds)

        def moved(name, by):
            return run_model(daemon, forward, {**self.feeds, name: self.feeds[name] + by})[0]

        weights = random.normal(size=moved(self.reals[0], 0).shape)
        gradients = self.gradients(daemon, weights)
        for name, gradient in zip(self.reals, gradients, strict=True):
            assert gradient.shape == self.feeds[name].shape
            direction = random.normal(size=gradient.shape)
            slopes = (moved(name, self.step * direction) - moved(name, -self.step * direction)) / (
                2 * self.step
            )
            expected = np.sum(slopes * weights)
            assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-6, abs=1e-7), name
        return weights, gradients


def each_of(name, operators, **inputs):
    """The sum of several operators' results, which needs fewer kernels than a case for each."""
    nodes = [f"r{i} = {operator}" for i, operator in enumerate(operators)]
    terms = ", ".join(f"r{i}" for i in range(len(operators)))
    return Case(name, f"{' '.join(nodes)} y = Sum({terms})", **inputs)


UNARY = (
    "Neg Floor Ceil Round Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh Erf"
)
WITH_ZEROS = np.array([[2.0, 0, 3, 4], [0, 5, 0, 2], [1.5, 2, 3, 0.5]])
PLACES = np.array([[0, 2, 1, 1], [0, 2, 2, 1]])

PRIMITIVES = [
    each_of(
        "unary",
        [*(f"{op}(x)" for op in UNARY.split()), "Acosh(z)", "Abs(s)", "Elu(s)", "Softplus(s)"],
        x=(20,),
        z=np.linspace(1.5, 4, 20),
        s=np.linspace(-3, 3, 20),
    ),
    each_of(
        "binary",
        [
            *(f"{op}(a, b)" for op in ["Sub", "Mul", "Div", "Pow", "Max", "Min"]),
            "Mod<fmod=1>(a, b)",
        ],
        a=(5, 7),
        b=(7,),
    ),
    each_of(
        "reductions",
        [f"Reduce{how}(x, {{1}})" for how in ["Sum", "Max", "Min"]] + ["ReduceProd(z, {1})"],
        x=(3, 4),
        z=WITH_ZEROS,
    ),
    each_of("scans", ["CumSum(x, {1})", "CumProd(x, {1})"], x=WITH_ZEROS),
    each_of(
        "scatters",
        [f'ScatterElements<reduction="{how}">(x, at, u)' for how in ["add", "mul", "max"]],
        x=WITH_ZEROS,
        at=PLACES,
        u=np.array([[1.1, 0.3, 0.7, 3], [2.5, 0.8, 3.5, 1.2]]),
    ),
    Case("replacement", "y = ScatterElements(x, at, u)", x=(3, 4), at=PLACES[:1], u=(1, 4)),
    Case(
        "views",
        """a = Transpose(x) b = Slice(a, {3, 1}, {0, 9}, {0, 1}, {-1, 2})
           c = Slice(x, {1, 1}, {4, 3}) y = Concat<axis=1>(b, c)""",
        x=(5, 4),
    ),
    # A cast is linear, and a short step would drown in the rounding of an f32.
    Case("cast", "f = Cast<to=1>(x) y = Cast<to=11>(f)", step=1, x=(20,)),
    Case("gather", "y = Gather(x, at)", x=(3, 5), at=PLACES),
    Case("padding", "y = Pad(x, {1, -1, 0, 2}, filler)", x=(3, 5), filler=()),
    Case("product", "y = MatMul(a, b)", a=(2, 6, 5), b=(2, 5, 7)),
    Case(
        "attention",
        "y = Attention<is_causal=1>(q, k, v, bias)",
        q=(2, 4, 5, 6),
        k=(2, 2, 7, 6),
        v=(2, 2, 7, 3),
        bias=(5, 7),
    ),
    Case("second order", "t = Tanh(x) p = Mul(t, t) q = Mul(p, x) y = cld.Gradient(q, t)", x=(20,)),
]


def convolution(attributes, image, filters, op="Conv"):
    return Case(f"{op}<{attributes}>", f"y = {op}<{attributes}>(x, w)", x=image, w=filters)


CONVOLUTIONS = [
    convolution("pads=[1, 1, 1, 1]", (16, 8, 12, 12), (12, 8, 3, 3)),
    convolution("pads=[1, 0, 2, 1], strides=[2, 2]", (4, 8, 9, 8), (12, 8, 3, 3)),
    convolution("pads=[1, 0, 0, 1], strides=[2, 3]", (4, 20, 9, 8), (12, 20, 1, 2)),
]

LAYERS = [
    Case(
        "batch norm",
        """m = Cast<to=11>({0, 0, 0})
           y, mean, variance = BatchNormalization<training_mode=1>(x, scale, shift, m, m)""",
        x=(4, 3, 5),
        scale=(3,),
        shift=(3,),
    ),
    Case("loss", "y = SoftmaxCrossEntropyLoss(x, at)", x=(4, 3), at=PLACES[0]),
    Case(
        "a result that decides the control flow",
        """e = Exp(x) s = ReduceSum<keepdims=0>(e) c = Cast<to=9>(s)
           y = If(c) <then_branch = a () => (double[] p) { p = Mul(e, x) },
                      else_branch = b () => (double[] q) { q = Neg(e) }>""",
        x=(20,),
    ),
]

ACTIVATIONS = "Relu LeakyRelu Selu Celu Sigmoid HardSigmoid HardSwish Softsign Mish Gelu Swish"
IMAGE, SEQUENCE = (2, 4, 7, 6), (4, 3, 5)
OPERATORS = [
    each_of("activations", [f"{op}(x)" for op in ACTIVATIONS.split()], x=np.linspace(-4, 4, 20)),
    Case("softplus at 0", "y = Softplus(x)", x=np.zeros(3)),
    convolution("pads=[3, 3, 3, 3], strides=[2, 2]", (2, 3, 13, 12), (8, 3, 7, 7)),
    convolution("pads=[0, 4, 1, 2], dilations=[3, 2]", (3, 12, 10, 9), (5, 12, 2, 3)),
    convolution("dilations=[2, 2], strides=[1, 3]", (3, 12, 10, 9), (5, 12, 2, 3)),
    convolution("strides=[2, 2]", (2, 40, 8, 7), (6, 40, 1, 1)),
    convolution("strides=[3, 3]", (2, 4, 8, 7), (6, 4, 1, 1)),
    convolution("strides=[1, 1]", (2, 4, 8, 7), (6, 4, 1, 1)),
    convolution("pads=[2, 2, 2, 2]", (2, 1, 6, 6), (4, 1, 2, 2)),
    convolution("pads=[1, 1], strides=[2]", (4, 12, 11), (8, 12, 3)),
    convolution("group=4, pads=[1, 1, 1, 1]", IMAGE, (4, 1, 3, 3)),
    convolution("group=4, strides=[2, 1]", IMAGE, (4, 1, 3, 2)),
    convolution("group=2, pads=[1, 0, 1, 0]", IMAGE, (6, 2, 3, 2)),
    convolution("group=2, pads=[1, 0, 1, 0], strides=[1, 2]", (2, 8, 4, 5), (6, 4, 3, 2)),
    convolution("strides=[1, 2, 1]", (2, 2, 4, 5, 3), (3, 2, 2, 3, 2)),
    convolution("pads=[1, 1, 1, 1], strides=[2, 2]", IMAGE, (4, 3, 4, 4), "ConvTranspose"),
    convolution("output_padding=[1, 2], strides=[2, 3]", IMAGE, (4, 3, 3, 2), "ConvTranspose"),
    convolution("group=2, dilations=[2, 1], strides=[2, 2]", IMAGE, (4, 3, 2, 2), "ConvTranspose"),
    Case(
        "second order of a convolution",
        "c = Conv<pads=[1, 1, 1, 1]>(x, w) t = Tanh(c) y = cld.Gradient(t, w)",
        x=(16, 4, 12, 12),
        w=np.random.default_rng(0).normal(0, 0.1, (3, 4, 3, 3)),
    ),
    *(
        Case(node, f"y = {node}", x=IMAGE)
        for node in [
            "MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)",
            "MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)",
            "AveragePool<kernel_shape=[3, 2], dilations=[2, 2], pads=[1, 1, 0, 1]>(x)",
            "GlobalAveragePool(x)",
            "LRN<size=3>(x)",
            "LpNormalization(x)",
            "Softmax<axis=1>(x)",
            "LogSoftmax(x)",
            "ReduceLogSumExp(x, {1, 3})",
            "ReduceL2(x, {0})",
            'Resize<mode="linear">(x, , , {2, 4, 10, 9})',
            'Pad<mode="reflect">(x, {0, 0, 2, 1, 0, 0, 1, 2})',
            "Pad(x, {0, 1, -2, 1, 0, 0, 1, -3})",
            "DepthToSpace<blocksize=2>(x)",
            "Tile(x, {2, 1, 1, 3})",
            "Trilu(x)",
        ]
    ),
    Case("TopK", "y, at = TopK(x, {2})", x=SEQUENCE),
    Case("GatherElements", "y = GatherElements(x, at)", x=(3, 6), at=PLACES),
    Case("Det", "y = Det(x)", x=(2, 3, 3)),
    Case("Gemm", "y = Gemm<transA=1, transB=1>(a, b, c)", a=(5, 6), b=(7, 5), c=(7,)),
    Case("Einsum", 'y = Einsum<equation="bij,kj->bik">(a, b)', a=SEQUENCE, b=(2, 5)),
    Case("LayerNormalization", "y = LayerNormalization(x, s, b)", x=SEQUENCE, s=(5,), b=(5,)),
    Case("RMSNormalization", "y = RMSNormalization(x, s)", x=SEQUENCE, s=(5,)),
    Case("groups", "y = GroupNormalization<num_groups=2>(x, s, b)", x=IMAGE, s=(4,), b=(4,)),
    Case("LSTM", "y = LSTM(x, w, r, b)", x=SEQUENCE, w=(1, 8, 5), r=(1, 8, 2), b=(1, 16)),
    Case(
        "GRU", 'y = GRU<direction="bidirectional">(x, w, r)', x=SEQUENCE, w=(2, 6, 5), r=(2, 6, 2)
    ),
    Case(
        "Scan",
        """last, y = Scan(h, x) <num_scan_inputs = 1, body = step (double[2] a, double[2] b)
            => (double[2] c, double[2] d) { p = Mul(a, b)  c = Tanh(p)  d = Identity(c) }>""",
        h=(2,),
        x=(6, 2),
    ),
    Case(
        "a value that is a view of another",
        "t = Transpose(x) r = Reshape(t, {-1}) e = Exp(r) f = Flatten<axis=0>(x) p = Mul(e, f)"
        " y = cld.Gradient(p, t)",
        x=(3, 4),
    ),
]


def name_of(case):
    return case.name


@pytest.mark.parametrize(
    "case", PRIMITIVES + LAYERS + OPERATORS * ("CLD_TEST_OPERATORS" in os.environ), ids=name_of
)
def test_a_gradient_matches_finite_differences(daemon, case):
    case.check(daemon)


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=name_of)
def test_the_gradients_of_a_convolution_on_both_families_of_kernels(daemon, gpu_kernels, case):
    weights, expected = case.check(daemon)
    for gradient, exact in zip(
        case.gradients(gpu_kernels, weights, np.float32), expected, strict=True
    ):
        assert range_error(gradient, exact) < 1e-5


# Primitives with no operands, those through which no float flows, those that only a pass makes, and
# those that a graph with gradients replaces by unrolling.
NOT_DIFFERENTIABLE = """input weight literal iota nonce bitcast equal less less_equal and or xor
    shift_left shift_right clamp fma check_index merge suppress range pack pack_blocks dequantize
    recurrence trip carried loop_end loop_result"""


def test_every_differentiable_primitive_has_a_case(daemon, tmp_path):
    """A new primitive fails this test until it has a case, which fails until it has a rule."""
    table = (ROOT / "daemon/compiler/ir/primitive.c").read_text()
    missing = set(re.findall(r'\] = \{"(\w+)"', table)) - set(NOT_DIFFERENTIABLE.split())
    assert {"erf", "matmul"} < missing
    for case in PRIMITIVES:
        onnx.save(model_of(case.body, case.feeds), tmp_path / "model.onnx")
        listing = daemon.cldctl("explain", tmp_path / "model.onnx", "--after", "lower").stdout
        missing -= set(re.findall(r"f64\[.*?\] = (\w+)", listing))
    assert not missing


def pooling_gradient(x, gradient, kernel, strides, before, dilations):
    """Max pooling's gradient, window by window. Elements that tie share it equally."""
    sums = np.zeros_like(x)
    for place in np.ndindex(gradient.shape):
        axes = zip(place[2:], kernel, strides, before, dilations, x.shape[2:], strict=True)
        taps = [
            [at for at in p * stride - pad + dilation * np.arange(size) if 0 <= at < end]
            for p, size, stride, pad, dilation, end in axes
        ]
        window = np.ix_([place[0]], [place[1]], *taps)
        wins = x[window] == x[window].max()
        sums[window] += gradient[place] * wins / max(wins.sum(), 1)
    return sums


@pytest.mark.parametrize(
    ("image", "kernel", "strides", "pads", "dilations", "ceil_mode"),
    [
        ([8, 10], [3, 3], [2, 2], [1, 1, 1, 1], [1, 1], 0),
        ([9, 8], [3, 3], [2, 2], [0, 0, 0, 0], [1, 1], 1),
        ([5, 6], [3, 3], [1, 1], [1, 2, 0, 1], [1, 1], 0),
        ([11, 13], [2, 3], [3, 2], [1, 0, 0, 2], [2, 2], 0),
        ([17], [2], [5], [1, 0], [1], 0),
        ([4, 5, 6], [2, 3, 2], [1, 2, 2], [0, 1, 0, 0, 1, 0], [1, 1, 1], 0),
        ([7, 7], [5, 5], [1, 1], [2, 2, 2, 2], [1, 1], 0),
    ],
)
def test_the_maxima_of_overlapping_windows_get_their_gradients(
    any_kernels, image, kernel, strides, pads, dilations, ceil_mode
):
    random = np.random.default_rng(image)
    x = random.integers(-6, 0, (2, 4, *image)).astype(np.float32)
    x.flat[7] = np.nan
    pool = f"""MaxPool<kernel_shape={kernel}, strides={strides}, pads={pads},
        dilations={dilations}, ceil_mode={ceil_mode}>"""
    (y,) = run_model(any_kernels, model_of(f"y = {pool}(x)", {"x": x}), {"x": x})
    weights = random.normal(size=y.shape).astype(np.float32)
    expected = pooling_gradient(x, weights, kernel, strides, pads[: len(image)], dilations)

    order = [0, len(image) + 1, *range(1, len(image) + 1)]
    feeds = {"x": x, "last": np.moveaxis(x, 1, -1).copy(), "weights": weights}
    body = f"""t = Transpose<perm={order}>(last)  p = {pool}(x)  q = {pool}(t)
        both = Add(p, q)  loss = Mul(both, weights)  a, b = cld.Gradient(loss, x, last)"""
    first, last = run_model(any_kernels, model_of(body, feeds, "ab"), feeds)
    assert range_error(first, expected) < 1e-6
    assert range_error(np.moveaxis(last, -1, 1), expected) < 1e-6


def test_a_branch_that_was_not_chosen_spreads_no_nan(daemon):
    body = "z = Sub(x, x) c = Less(z, x) r = Sqrt(x) y = Where(c, r, z)"
    (gradient,) = Case("root", body, x=[-1.0, 0, 4]).gradients(daemon, np.ones(3))
    assert gradient.tolist() == [0, 0, 0.25]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "best = ArgMax(x) f = Cast<to=11>(best) y = cld.Gradient(f, x)",
            'no gradient reaches input "x": ArgMax "best" has none',
        ),
        (
            "frozen = cld.Detach(x) e = Exp(frozen) y = cld.Gradient(e, x)",
            'no gradient reaches input "x": Detach "frozen" has none',
        ),
        ("e = Exp(x) y = cld.Gradient(e, z)", 'Exp "e" does not depend on input "z"'),
        ("n = Cast<to=7>(x) y = cld.Gradient(n, x)", 'Cast "n" gives i64, which has no gradient'),
    ],
)
def test_a_gradient_that_does_not_exist_names_the_node(daemon, body, reason):
    feeds = {"x": np.ones(20), "z": np.ones(20)}
    with pytest.raises(RefusedError, match=reason):
        run_model(daemon, model_of(body, feeds), feeds)
