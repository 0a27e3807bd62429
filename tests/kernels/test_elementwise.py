"""Every elementwise function of floats: against NumPy in f64, and beside any neighbour."""

import math

import ml_dtypes
import numpy as np
import pytest

from support.inference import BFLOAT16, parse_model, run_model

TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "bfloat16": BFLOAT16}
INF, NAN = np.inf, np.nan

erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


# A formula of a and b in ONNX's text form, and its value. Elu and Softplus reach the primitives
# expm1 and log1p, which no operator has to itself.
FUNCTIONS = {
    "Neg(a)": lambda a, _: -a,
    "Abs(a)": lambda a, _: abs(a),
    "Sign(a)": lambda a, _: np.sign(a),
    "Floor(a)": lambda a, _: np.floor(a),
    "Ceil(a)": lambda a, _: np.ceil(a),
    "Round(a)": lambda a, _: np.rint(a),
    "Sqrt(a)": lambda a, _: np.sqrt(a),
    "Reciprocal(a)": lambda a, _: 1 / a,
    "Exp(a)": lambda a, _: np.exp(a),
    "Log(a)": lambda a, _: np.log(a),
    "Sin(a)": lambda a, _: np.sin(a),
    "Cos(a)": lambda a, _: np.cos(a),
    "Tan(a)": lambda a, _: np.tan(a),
    "Asin(a)": lambda a, _: np.arcsin(a),
    "Acos(a)": lambda a, _: np.arccos(a),
    "Atan(a)": lambda a, _: np.arctan(a),
    "Sinh(a)": lambda a, _: np.sinh(a),
    "Cosh(a)": lambda a, _: np.cosh(a),
    "Tanh(a)": lambda a, _: np.tanh(a),
    "Asinh(a)": lambda a, _: np.arcsinh(a),
    "Acosh(a)": lambda a, _: np.arccosh(a),
    "Atanh(a)": lambda a, _: np.arctanh(a),
    "Erf(a)": lambda a, _: erf(a),
    "Elu(a)": lambda a, _: np.where(a < 0, np.expm1(a), a),
    "Softplus(a)": lambda a, _: softplus(a),
    "Sigmoid(a)": lambda a, _: sigmoid(a),
    "Mish(a)": lambda a, _: a * np.tanh(softplus(a)),
    "Softsign(a)": lambda a, _: a / (1 + abs(a)),
    "Relu(a)": lambda a, _: np.maximum(a, 0),
    "Pow(a, half)": lambda a, _: np.power(a, np.full_like(a, 0.5)),
    "Pow(a, three)": lambda a, _: a**3,
    "Pow(a, minus_two)": lambda a, _: a**-2,
    "Add(a, b)": np.add,
    "Sub(a, b)": np.subtract,
    "Mul(a, b)": np.multiply,
    "Div(a, b)": np.divide,
    "Mod<fmod=1>(a, b)": np.fmod,
    "Pow(a, b)": np.power,
    "Max(a, b)": np.maximum,
    "Min(a, b)": np.minimum,
}


def evaluate(daemon, kind, a, b):
    """A row for each function. One chain of Where makes them all, so few kernels are compiled."""
    steps = ["y0 = Identity(a)"]
    for i, formula in enumerate(FUNCTIONS):
        steps.append(f"""f{i} = {formula}  n{i} = Constant<value=int32 {{{i}}}>()
                         is{i} = Equal(row, n{i})  y{i + 1} = Where(is{i}, f{i}, y{i})""")
    model = parse_model(f"""
        functions ({kind}[R, N] a, {kind}[R, N] b, int32[R, 1] row)
            => ({kind}[R, N] y{len(FUNCTIONS)})
        <float half = {{0.5}}, float three = {{3}}, float minus_two = {{-2}}>
        {{ {" ".join(steps)} }}""")
    rows = np.arange(len(FUNCTIONS), dtype=np.int32)[:, None]
    padding = (0, -len(a) % 16)  # A GPU's kernels use vectors only if none is partial.
    feeds = {n: np.tile(np.pad(x, padding), (len(rows), 1)) for n, x in [("a", a), ("b", b)]}
    [y] = run_model(daemon, model, {**feeds, "row": rows})
    return y[:, : len(a)].astype(np.float64)


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        3,
        200,
        5e4,
        9e6,
        1e15,
        info.max,
        INF,
    ]
    sizes = np.array([float(size) for size in sizes])
    return np.concatenate([sizes, -sizes, [NAN]]).astype(dtype)


def operands(dtype, count):
    """Every pair of special values, and `count` pairs from each of several ranges."""
    random, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)

    def draw():
        exponents = [(info.minexp - info.nmant, info.maxexp), (-20, 30), (-3, 7)]
        sizes = [np.exp2(random.uniform(*bounds, count)) for bounds in exponents]
        sizes.append(
            1 + np.exp2(random.uniform(-info.nmant, 0, count)) * random.choice([-1, 1], count)
        )
        sizes.append(np.pi / 2 * random.integers(1, 9000, count))
        sizes.append(np.log(float(info.max)) + random.uniform(-1, 1, count))
        sizes = random.permutation(np.concatenate(sizes))
        return (sizes * random.choice([-1, 1], len(sizes))).astype(dtype)

    pairs = np.meshgrid(special_values(dtype), special_values(dtype))
    return [np.concatenate([special.ravel(), draw()]) for special in pairs]


def allowed_error(formula, exact, dtype):
    """OpenCL allows pow 16 units in the last place, and most functions 5 or fewer."""
    info = ml_dtypes.finfo(dtype)
    units = 1 if info.bits == 16 else 16 if formula == "Pow(a, b)" else 5
    unit = np.exp2(np.floor(np.log2(abs(exact))) - info.nmant)
    # A device may flush a result that is below the smallest normal number of its arithmetic.
    flushed = float(np.finfo(np.float64 if info.bits == 64 else np.float32).tiny)
    flushed *= 1000 if formula == "Mish(a)" else 1  # Mish multiplies that result by a.
    return np.maximum(units * np.maximum(unit, float(info.smallest_subnormal)), flushed)


@pytest.mark.parametrize("kind", TYPES)
@np.errstate(all="ignore")
def test_functions_agree_with_numpy(any_kernels, kind):
    dtype = TYPES[kind]
    a, b = operands(dtype, 500)
    faults = []
    for (formula, function), y in zip(
        FUNCTIONS.items(), evaluate(any_kernels, kind, a, b), strict=True
    ):
        exact = function(a.astype(np.float64), b.astype(np.float64))
        right = (y == exact.astype(dtype).astype(np.float64)) | (np.isnan(y) & np.isnan(exact))
        right |= np.isfinite(exact) & (abs(y - exact) <= allowed_error(formula, exact, dtype))
        faults += [
            f"{formula} of {a[i]}, {b[i]} is {y[i]}, not {exact[i]}"
            for i in np.flatnonzero(~right)[:3]
        ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("kind", TYPES)
@np.errstate(all="ignore")
def test_no_result_depends_on_its_neighbours(any_kernels, kind):
    """In a batch, the other lanes of a vector may hold another client's numbers."""
    dtype = TYPES[kind]
    neighbours = special_values(dtype)
    pairs = len(neighbours) ** 2
    a, b = (np.concatenate([x[:pairs:13], x[pairs:]]) for x in operands(dtype, 20))

    def interleaved(x):
        return np.stack(np.broadcast_arrays(x[None], neighbours[:, None]), -1).ravel()

    y = evaluate(any_kernels, kind, interleaved(a), interleaved(b))
    y = y.reshape(len(FUNCTIONS), len(neighbours), len(a), 2)[..., 0]
    for formula, results in zip(FUNCTIONS, y, strict=True):
        beside_zeros = np.broadcast_to(results[0], results.shape)
        np.testing.assert_array_equal(results, beside_zeros, formula)
