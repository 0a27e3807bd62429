"""Operators and BLAS in one call, from Python, beside NumPy."""

import numpy as np
import pytest
from python_package import X, cld, connect

from support.inference import assert_agrees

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
