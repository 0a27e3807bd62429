"""Operators and BLAS in one call, from Python, beside NumPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from python_package import X, cld, connect

from support.inference import assert_agrees, range_error

SQUARE = np.float32([[2, 1], [-1, 4]])


@pytest.fixture
def client(daemon):
    return connect(daemon)


def test_apply(client):
    def apply(*arguments, **options):
        return cld.math.apply(client, *arguments, **options).result()

    assert_agrees(apply("Clip", [X.T, None, np.float32(2)])[0], np.minimum(X.T, 2))
    assert_agrees(apply("LeakyRelu", [-X], {"alpha": 0.5})[0], -X / 2)
    assert_agrees(apply("Einsum", [X], {"equation": "ij->ji"})[0], X.T)
    assert_agrees(apply("Squeeze", [X[:1]], {"axes": [0]}, opset=11)[0], X[0])
    values = client.zeros([2, 1])
    written, places = apply("TopK", [client.tensor(X), [1]], outputs=[values, None])
    assert (written, places.tolist(), values.read().tolist()) == (None, [[2], [2]], [[2], [5]])
    with pytest.raises(cld.UnsupportedError, match="Levitate"):
        apply("Levitate", [X])


def test_an_unknown_keyword_is_refused_wherever_options_are_taken(client):
    graph = client.graph()
    graph.output("y", graph.input("x"))
    program, tensor = graph.load(), client.zeros([2, 2])
    calls = [
        partial(cld.Client),
        partial(cld.InferenceSession, program),
        partial(client.load, "model.onnx"),
        partial(client.build, ""),
        partial(client.zeros, [1]),
        partial(graph.load),
        partial(program.run, {"x": X}),
        partial(program.submit, {"x": X}),
        partial(tensor.submit_read),
        partial(tensor.submit_write, SQUARE),
        partial(cld.math.apply, client, "Relu", [X]),
        partial(cld.math.nrm2, client, X),
        partial(cld.math.gemm, client, SQUARE, SQUARE, tensor),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="teleport"):
            call(teleport=True)


def test_blas(client):
    blas, u, v, upper = cld.math, X[0], SQUARE[0], np.triu(SQUARE)
    unit = np.float32([[1, 0], [-1, 1]])
    pairs = [
        (blas.axpy(client, X, X[::-1], alpha=2), 2 * X + X[::-1]),
        (blas.dot(client, u, X[1]), u @ X[1]),
        (blas.nrm2(client, X), np.linalg.norm(X)),
        (blas.gemv(client, X, v, u, alpha=2, beta=3, transpose_a=True), 2 * X.T @ v + 3 * u),
        (blas.ger(client, v, u, X, alpha=2), X + 2 * np.outer(v, u)),
        (
            blas.gemm(client, X, X, SQUARE, alpha=2, beta=3, transpose_b=True),
            2 * X @ X.T + 3 * SQUARE,
        ),
        (
            blas.syrk(client, X, upper, alpha=2, beta=3, upper=True),
            np.triu(2 * X @ X.T) + 3 * upper,
        ),
        (blas.trsm(client, SQUARE, X.T @ upper, alpha=2, upper=True, right=True), 2 * X.T),
        (blas.trsm(client, SQUARE, unit.T @ X, transpose_a=True, unit_diagonal=True), X),
    ]
    for job, wanted in pairs:
        assert_agrees(job.result(), wanted)

    tensor = client.tensor(X)
    assert blas.axpy(client, X, tensor).result() is None
    assert_agrees(tensor.read(), 2 * X)
    with pytest.raises(cld.InvalidError, match="gemm"):
        blas.gemm(client, X, X, SQUARE).result()


@pytest.fixture
def narrow(start_daemon):
    """A client of a device with one compute unit, on which small routines already go in blocks."""
    return connect(start_daemon(env={"POCL_MAX_PTHREAD_COUNT": "1"}))


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def stored(x, transposed):
    return x.T.copy() if transposed else x


def test_routines_on_vectors_in_blocks(narrow):
    blas, x, a, u, v = (
        cld.math,
        numbers(5_000_011) + 1,
        numbers(2100, 2300),
        numbers(2100),
        numbers(2300),
    )
    wide = a.astype(float)
    pairs = [
        (blas.axpy(narrow, x, x[::-1], alpha=2), 2 * x + x[::-1]),
        (blas.dot(narrow, x, x[::-1]), x.astype(float) @ x[::-1]),
        (blas.nrm2(narrow, x), np.linalg.norm(x.astype(float))),
        (blas.gemv(narrow, a, v, u, alpha=2, beta=3), 2 * wide @ v + 3 * u),
        (blas.gemv(narrow, a, u, v, beta=3, transpose_a=True), wide.T @ u + 3 * v),
        (blas.ger(narrow, u, v, a, alpha=2), wide + 2 * np.outer(u, v)),
    ]
    for job, wanted in pairs:
        assert range_error(job.result(), np.asarray(wanted)) < 1e-5


@pytest.mark.parametrize("transposed", [False, True])
def test_a_deep_gemv_keeps_its_digits(client, transposed):
    a, x = numbers(2, 2**21) + 1, numbers(2**21) + 1
    y = cld.math.gemv(client, stored(a, transposed), x, a[:, 0], transpose_a=transposed)
    np.testing.assert_allclose(y.result(), a.astype(float) @ x, rtol=2e-5)


def test_a_deadline_passes_while_a_routine_compiles(start_daemon):
    daemon = start_daemon(cache_dir=None)
    with pytest.raises(cld.DeadlineError):
        cld.math.trsm(connect(daemon), SQUARE, SQUARE, deadline=0.2).result()
    assert daemon.status()["workers"][0]["compilations"] < 2  # The routine needs several.


@pytest.mark.parametrize(("first", "second"), [*itertools.product([False, True], repeat=2)])
def test_routines_on_matrices_in_blocks(narrow, first, second):
    blas, a, b, c = cld.math, numbers(650, 700), numbers(700, 650) / 2, numbers(650, 650)
    wide = a.astype(float)
    flags = {"alpha": 2, "beta": 3, "transpose_a": first}
    y = blas.gemm(narrow, stored(a, first), stored(b, second), c, **flags, transpose_b=second)
    assert range_error(y.result(), 2 * wide @ b + 3 * c) < 1e-5

    changed = (np.triu if second else np.tril)(np.ones_like(c, bool))
    y = blas.syrk(narrow, stored(a, first), c, **flags, upper=second)
    assert range_error(y.result(), np.where(changed, 2 * wide @ wide.T + 3 * c, c)) < 1e-5

    full = c / 50 + np.eye(650, dtype=np.float32)
    solver = np.linalg.inv(stored(full * changed, first).astype(float))
    flags = {"alpha": 2, "transpose_a": first, "upper": second}
    assert range_error(blas.trsm(narrow, full, a, **flags).result(), 2 * solver @ a) < 1e-5
    y = blas.trsm(narrow, full, b, **flags, right=True)
    assert range_error(y.result(), 2 * b @ solver) < 1e-5
