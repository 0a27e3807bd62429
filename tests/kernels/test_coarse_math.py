"""The cheap functions that a GPU uses in f16, for results that it stores in f16."""

import math

import numpy as np

from support.inference import parse_model, run_model

MODEL = """coarse (float[N] x) => (float16[N] e, float16[N] r, float16[N] t, float16[N] s) {
               a = Exp(x)  b = Erf(x)  c = Tanh(x)  d = Sigmoid(x)
               e = Cast<to=10>(a)  r = Cast<to=10>(b)  t = Cast<to=10>(c)  s = Cast<to=10>(d) }"""


def test_they_are_as_good_as_f16(gpu_kernels):
    extremes = [np.inf, -np.inf, np.nan, 3e38, -3e38, 100, -100, 0]
    x = np.concatenate([np.linspace(-11, 11, 4000), extremes]).astype(np.float32)
    results = run_model(gpu_kernels, parse_model(MODEL), {"x": x}, "--precision", "f16")
    functions = [np.exp, np.vectorize(math.erf), np.tanh, lambda x: 1 / (1 + np.exp(-x))]
    for y, function in zip(results, functions, strict=True):
        with np.errstate(over="ignore"):
            exact = function(x.astype(float))
        exact[exact > 1e6] = np.inf
        np.testing.assert_allclose(y.astype(float), exact, rtol=5e-4, atol=1e-6)


def test_a_quotient_that_is_rounded_stays_exact(gpu_kernels):
    model = parse_model("""whole (float[N] x, float[N] d) => (float16[N] y) {
                               q = Div(x, d)  f = Floor(q)  y = Cast<to=10>(f) }""")
    d = np.arange(1, 1001, dtype=np.float32)
    (y,) = run_model(gpu_kernels, model, {"x": 3 * d, "d": d}, "--precision", "f16")
    assert (y == 3).all()
