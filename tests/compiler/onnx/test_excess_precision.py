"""Normalisations spelled out in f16 operators, on values whose squares overflow f16."""

import numpy as np
import pytest
from nodes import floats

from support.inference import BFLOAT16, parse_model, run_model


def standardized(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)


def over_rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def over_length(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


CENTER = "m = ReduceMean(x, last)  d = Sub(x, m)"
ROOT_OF_MEAN = "v = ReduceMean(q, last)  e = Add(v, tiny)  s = Sqrt(e)"

FORMULAS = {
    "layer": (f"{CENTER}  q = Pow(d, two)  {ROOT_OF_MEAN}  y = Div(d, s)", standardized),
    "layer by product": (f"{CENTER}  q = Mul(d, d)  {ROOT_OF_MEAN}  y = Div(d, s)", standardized),
    "layer by two differences": (
        f"{CENTER}  c = Sub(x, m)  q = Mul(d, c)  {ROOT_OF_MEAN}  y = Div(d, s)",
        standardized,
    ),
    "layer by moments": (
        f"""{CENTER}  q = Mul(x, x)  a = ReduceMean(q, last)  b = Mul(m, m)  v = Sub(a, b)
            s = Sqrt(v)  y = Div(d, s)""",
        standardized,
    ),
    "layer as Keras has it": (
        f"""{CENTER}  q = Mul(d, d)  {ROOT_OF_MEAN}  r = Reciprocal(s)
            a = Mul(x, r)  b = Mul(m, r)  c = Neg(b)  y = Add(a, c)""",
        standardized,
    ),
    "instance": (
        """m = GlobalAveragePool(x)  d = Sub(x, m)  q = Mul(d, d)  v = GlobalAveragePool(q)
           s = Sqrt(v)  y = Div(d, s)""",
        standardized,
    ),
    "transposed": (
        """m = ReduceMean(x, middle)  d = Sub(x, m)  q = Pow(d, two)
           t = Transpose<perm=[0,2,1]>(q)  v = ReduceMean<keepdims=0>(t, last)
           u = Unsqueeze(v, middle)  s = Sqrt(u)  y = Div(d, s)""",
        lambda x: standardized(x, 1),
    ),
    "rms": (f"q = Pow(x, two)  {ROOT_OF_MEAN}  r = Div(one, s)  y = Mul(x, r)", over_rms),
    "rms by power": (
        "q = Pow(x, two)  v = ReduceMean(q, last)  r = Pow(v, minus_half)  y = Mul(r, x)",
        over_rms,
    ),
    "length": (
        """n = ReduceL2(x, last)  c = Clip(n, tiny)  z = Shape(x)  w = Expand(c, z)
           y = Div(x, w)""",
        over_length,
    ),
    "length by sum": (
        "q = Mul(x, x)  v = ReduceSum(q, last)  c = Max(v, tiny)  s = Sqrt(c)  y = Div(x, s)",
        over_length,
    ),
}


def model_of(steps, kind="float16"):
    numbers = {"one": 1, "two": 2, "minus_half": -0.5, "tiny": 1e-5}
    constants = " ".join(
        f"{name}32 = Constant<value_float = {value:f}>()  {name} = CastLike({name}32, x)"
        for name, value in numbers.items()
    )
    return parse_model(f"""
        g ({kind}[2,8,64] x) => ({kind}[] y) <int64[1] last = {{-1}}, int64[1] middle = {{1}}> {{
            {constants} {steps}
        }}""")


@pytest.mark.parametrize("name", FORMULAS)
def test_squares_do_not_overflow(daemon, name):
    steps, exact = FORMULAS[name]
    x = (floats(2, 8, 64) * 12000 + 300).astype(np.float16)
    [y] = run_model(daemon, model_of(steps), {"x": x})
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, exact(x.astype(np.float64)), rtol=2**-10, atol=2**-12)


def test_squares_do_not_underflow(daemon):
    x = (floats(2, 8, 64) * 1e-4).astype(np.float16)
    [y] = run_model(daemon, model_of(FORMULAS["rms by power"][0]), {"x": x})
    np.testing.assert_allclose(y, over_rms(x.astype(np.float64)), rtol=2**-10)


def test_bf16_rounds_once(daemon):
    x = (floats(2, 8, 64) + 20).astype(BFLOAT16)
    [y] = run_model(daemon, model_of(FORMULAS["layer"][0], "bfloat16"), {"x": x})
    exact = standardized(x.astype(np.float64))
    np.testing.assert_allclose(y.astype(np.float64), exact, rtol=2**-8, atol=1e-4)


def test_an_output_is_rounded_to_its_type(daemon):
    [y] = run_model(
        daemon, model_of("y = Pow(x, two)"), {"x": np.full((2, 8, 64), 300, np.float16)}
    )
    assert y.dtype == np.float16
    assert np.isposinf(y).all()
